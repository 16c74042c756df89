"""Where the sites come from: a folder, one file with a site column, or a built-in set."""
