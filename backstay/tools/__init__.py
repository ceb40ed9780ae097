"""The registry of tools, and all I/O."""
