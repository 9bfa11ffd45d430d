"""Sending changes as bulk requests, so that none is lost or applied twice."""
