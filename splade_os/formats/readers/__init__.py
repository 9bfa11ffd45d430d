"""Records from JSON, tables, Parquet and text files."""
