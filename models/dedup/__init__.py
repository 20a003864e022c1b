"""Finds the copies of a picture, and chooses which pairs stay."""
