"""Bulk jobs, in one process, on every GPU of a machine, or on a Ray cluster."""
