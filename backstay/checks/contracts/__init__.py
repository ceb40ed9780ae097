"""Data contracts: reading them, and judging figures by their rules."""
