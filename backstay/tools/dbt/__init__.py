"""Read a dbt project and follow its runs."""
