"""Set Backstay up, and check that its connections work."""
