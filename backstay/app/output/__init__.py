"""Results as text and as JSON, for the command line, the demo and the pages."""
