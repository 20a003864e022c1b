"""Clients, topics and consumer groups of one pipeline on a Kafka cluster."""
