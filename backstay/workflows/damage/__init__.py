"""Run the models that a person has allowed, and measure what a change does to their predictions."""
