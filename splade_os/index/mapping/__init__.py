"""What is stored in an index, and reading it back."""
