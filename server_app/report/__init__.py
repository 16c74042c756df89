"""A result for people: the printed summary, and report.html. Flower ships only Python files."""
