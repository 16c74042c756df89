"""A reader for each kind of file. A new one also takes a line in `registry.py`.

Cells arrive as they were written: `007` and `NA` are text.
"""
