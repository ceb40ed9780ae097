"""Damage: what happened to a column, how it would have been, and what a model makes of that."""
