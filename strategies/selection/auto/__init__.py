"""`strategy=auto`: cross-validate the methods, and take the best for all sites."""
