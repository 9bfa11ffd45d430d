"""Where triples come from: the index, mined negatives, pseudo-queries and files."""
