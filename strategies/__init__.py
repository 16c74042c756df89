"""A folder for each method, on one engine. A new one also takes a line in `registry.py`."""
