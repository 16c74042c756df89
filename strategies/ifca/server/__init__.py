"""IFCA on the server."""
