"""A run's result for people to read: the printed summary, report.html, and its figures.

Only `page` and `figures` need Jinja2 and matplotlib. Those are slow to load, so import the two
modules inside the function that draws.
"""
