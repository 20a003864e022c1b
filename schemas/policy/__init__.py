"""The policy: its model, its file, and the difference between two versions."""
