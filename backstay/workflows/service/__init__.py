"""Run all day, in background loops."""
