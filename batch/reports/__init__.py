"""Counts over verdicts, and the HTML report."""
