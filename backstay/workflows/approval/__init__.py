"""Who may let a plan run."""
