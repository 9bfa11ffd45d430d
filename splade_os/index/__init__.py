"""An index with SPLADE vectors."""
