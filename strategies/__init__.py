"""The contract between server and sites, the loop that drives it, and a folder per method."""
