"""Make plans, apply them and undo them."""
