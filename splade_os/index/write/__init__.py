"""The write path: ingest, backfill, rewrites and removal."""
