"""Move rows into quarantine and out of it."""
