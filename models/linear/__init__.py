"""Generalised linear models: one site's, and many sites' at once with their Hessians."""
