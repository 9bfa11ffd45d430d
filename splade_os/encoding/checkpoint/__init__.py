"""Reading a model's files."""
