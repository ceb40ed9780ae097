"""What the pages and commands show, read from the store alone."""
