"""Defaults that the command line shows, kept apart so that `--help` imports nothing heavy."""

NEGATIVES = 4
MINING_DEPTH = 50
CORPUS_SIZE = 100_000
QUERY_COUNT = 2000
DEFAULT_GENERATOR = "google/flan-t5-small"
DEFAULT_TEACHER = "cross-encoder/ms-marco-MiniLM-L6-v2"
