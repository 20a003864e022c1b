"""A text's language, the rules for junk text, and the chunking of long texts."""
