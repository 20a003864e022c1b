"""The Python API. Import its names from `pairsift` itself."""
