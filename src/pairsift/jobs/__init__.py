"""Whole tasks, such as a run or an export, that join the streams and batch layers. A job never prints."""
