"""Turn findings into cases, and keep those up to date."""
