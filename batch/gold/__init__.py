"""The gold set: choosing frames, and labelling them."""
