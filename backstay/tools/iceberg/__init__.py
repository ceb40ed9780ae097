"""Iceberg tables, through pyiceberg. DuckDB runs the queries on their rows."""
