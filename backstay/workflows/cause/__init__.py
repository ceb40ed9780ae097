"""Giving each finding its origin, and the clues to what happened there."""
