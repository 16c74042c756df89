"""The warnings about misread columns, on real tables."""
