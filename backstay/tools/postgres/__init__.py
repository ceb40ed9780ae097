"""Reading PostgreSQL sources, and running a throwaway server."""
