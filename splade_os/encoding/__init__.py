"""Text to term-weight maps."""
