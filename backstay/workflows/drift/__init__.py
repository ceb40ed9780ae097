"""Compare live schemas with their baselines."""
