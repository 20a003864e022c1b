"""Faster implementations of the parts of a CLIP model."""
