"""Backstay protects production ML models from silent changes in their data."""
