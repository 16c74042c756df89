"""A grid of settings and seeds, run on all cores."""
