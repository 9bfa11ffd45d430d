"""The lexical side of a hybrid search, and how it is joined with SPLADE."""
