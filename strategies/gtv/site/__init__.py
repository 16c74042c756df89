"""GTVMin at a site."""
