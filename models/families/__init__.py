"""The losses. A new one is a `Family` in a file here, and a line in `registry.py`."""
