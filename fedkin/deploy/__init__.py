"""Deployment: the kits for a coordinator and its sites, and what starts and checks them."""
