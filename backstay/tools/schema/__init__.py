"""Read a source's schema, and prove changes to it."""
