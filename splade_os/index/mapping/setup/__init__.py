"""Deciding on a new vector field, and adding it to an index."""
