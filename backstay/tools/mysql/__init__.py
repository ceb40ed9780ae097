"""MySQL, through PyMySQL."""
