"""Seeing what an index holds."""
