"""The transaction loop that every worker runs."""
