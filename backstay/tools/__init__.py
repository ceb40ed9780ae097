"""All I/O, with one folder for each outside system."""
