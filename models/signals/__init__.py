"""Signals: the named numbers about a pair that a policy's rules can bound. Each has a file here."""
