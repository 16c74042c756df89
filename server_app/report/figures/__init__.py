"""A run's figures, drawn with matplotlib. `registry` lists them."""
