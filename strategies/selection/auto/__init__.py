"""`strategy=auto`: rehearse the methods without the test rows, and take the best for all sites."""
