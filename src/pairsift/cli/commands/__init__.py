"""The commands. Each parses its arguments, calls one job and prints."""
