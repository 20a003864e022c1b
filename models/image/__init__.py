"""Decoding, checking and preprocessing images, in a pool of child processes."""
