"""The registry of tools, and the tools that agents call through it."""
