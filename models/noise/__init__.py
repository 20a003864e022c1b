"""Decoy images, and the estimate of a feed's noise that they give."""
