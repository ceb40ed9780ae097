"""Goals: what is normal for a figure, and how far a table is from it."""

# Fewer than this show no spread to speak of.
LEAST_READINGS = 14
