"""A streaming filter for crawled image-text pairs."""
