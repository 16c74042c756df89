"""A file's rows as named columns of cells, which every later stage reads."""
