"""The CLIP scorer, its presets and its weights."""
