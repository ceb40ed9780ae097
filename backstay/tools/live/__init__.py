"""Engines other than PostgreSQL, which Backstay describes and queries but never changes."""
