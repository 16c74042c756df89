"""FMTC at a site."""
