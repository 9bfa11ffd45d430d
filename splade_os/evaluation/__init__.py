"""Measuring ranking quality on judged queries."""
