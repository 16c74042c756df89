"""Privacy: what the noise and the masks cost, and an audit of the claim."""
