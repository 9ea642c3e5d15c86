"""Encryption at rest, written once for every store. Only `keys.py` is imported unless a key is in use."""
