"""Five agents in one graph. Code establishes the facts; a model explains and chooses."""
