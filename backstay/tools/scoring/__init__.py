"""Running users' ML models: in a process of their own, or behind an HTTP endpoint."""
