"""Further steps at each site from its group's model, and the choice of how many."""
