"""Readers for inputs that have a pair in each row."""
