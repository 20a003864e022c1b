"""Stores that hold the images of pairs sent by reference."""
