"""Where a change in values starts, in which rows, when, and of what kind it is."""
