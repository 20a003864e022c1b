"""Apache Kafka itself, as one node on loopback."""
