"""Pin the schemas that scans compare with, and accept changes to them."""
