"""A reader for each kind of file. Cells arrive as they were written: `007` and `NA` are text."""
