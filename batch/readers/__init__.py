"""Readers that turn every form of INPUT into pairs."""
