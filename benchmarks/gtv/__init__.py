"""GTVMin's benchmark."""
