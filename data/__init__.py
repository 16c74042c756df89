"""From files or built-in sets to sites: readers, partitioners, splits and encoding."""
