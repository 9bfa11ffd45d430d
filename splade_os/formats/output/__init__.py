"""Writing vector files."""
