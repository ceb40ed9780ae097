"""Trino, through its own client."""
