"""Check a batch before it is published."""
