"""Find out what a migration would break before it runs."""
