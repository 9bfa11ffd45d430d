"""Servers assembled from the parts that their makers publish for Maven."""
