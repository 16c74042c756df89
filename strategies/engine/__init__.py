"""The contract between server and sites (clients), and the loop that drives it."""
