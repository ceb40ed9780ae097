"""Backstay's speed beside a floor and its peers, as ratios within one run."""
