"""IFCA's benchmark."""
