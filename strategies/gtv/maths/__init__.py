"""GTVMin on arrays."""
