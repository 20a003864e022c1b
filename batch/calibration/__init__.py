"""Choosing bands from data: calibrate and sweep."""
