"""FMTC on arrays."""
