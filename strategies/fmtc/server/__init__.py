"""FMTC on the server."""
