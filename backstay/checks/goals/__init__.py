"""Goals: what is normal for a figure, and how far a table is from it."""

# Fewer than this show no spread to speak of.
LEAST_READINGS = 14

# The names of figures. They are stored, so they stay as they are.
BAD_SHARE, ROWS, AGE = "share", "rows", "age"
MEAN, MEDIAN, SPREAD = "geometric mean", "median", "spread"
LOW, HIGH = "10th percentile", "90th percentile"
OUTSIDE, UNSEEN, TOP, PEAK = "outside", "unseen", "top", "peak"
# Followed by a common value of a text column.
SEGMENT = "="

LEVELS = (MEDIAN, MEAN, LOW, HIGH, SPREAD)
