"""From cells as they were written to one notation, with missing values marked."""
