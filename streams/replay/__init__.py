"""Stored pairs, brought under the live policy from their stored measurements."""
