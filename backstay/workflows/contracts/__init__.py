"""Check tables against their data contracts."""
