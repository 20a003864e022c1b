"""Readers for inputs in which an image and its text are separate files."""
