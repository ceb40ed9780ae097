"""Have the agents investigate cases."""
