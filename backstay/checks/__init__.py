"""Checks turn facts into findings or violations. No I/O."""
