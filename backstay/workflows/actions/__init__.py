"""Carrying out what has been authorised, exactly once, and finding out how it ended."""
