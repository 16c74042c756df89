"""`data.formula`: from its text to the terms of the design matrix.

Only the server reads the text, and only with parsers. A node gets each term as data.
"""
