"""Runs with secure sums or differential privacy. A node's half is in client_app/privacy."""
