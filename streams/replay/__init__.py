"""Replay: routes stored pairs again under the live policy, from their stored measurements."""
