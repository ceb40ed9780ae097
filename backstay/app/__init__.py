"""The command line and the demo. Wiring only."""
