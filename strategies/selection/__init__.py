"""Choosing a method by cross-validation, and testing whether it beat learning alone."""
