"""A Flower app whose nodes hold digits in four rotations."""
