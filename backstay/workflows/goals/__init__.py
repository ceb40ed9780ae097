"""Learn what is normal for a table, and check its goals."""
