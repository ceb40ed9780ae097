"""Programs, temporary folders, optional extras and JSON."""
