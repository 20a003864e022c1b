"""Measures a pair: decodes its image, scores it against its text, and checks the text's language and quality."""
