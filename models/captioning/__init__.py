"""New captions: find who is in the picture, and then describe it given those names."""
