"""Looking at a pair: image decoding, the scorer, language and text checks."""
