"""Measuring detectors and captions against labels."""
