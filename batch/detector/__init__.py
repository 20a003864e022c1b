"""Training a detector on labelled frames, and measuring it."""
