"""The fault campaign: seeded runs of a whole story, each with one fault at a random step."""
