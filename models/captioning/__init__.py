"""Writes new captions: it first detects who is in a picture, and then describes the picture with those names."""
