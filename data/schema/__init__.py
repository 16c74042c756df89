"""From the sites' columns to the one encoding that all agree on, and each row's split."""
