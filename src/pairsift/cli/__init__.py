"""The `pairsift` command: parse, wire together, print."""
