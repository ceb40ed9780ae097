"""An adaptation after its plan has run: when it takes effect, and when it should end."""
