"""Reading and repairing PostgreSQL sources, and running throwaway servers."""
