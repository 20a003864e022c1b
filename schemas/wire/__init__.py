"""How records are encoded on Kafka."""
