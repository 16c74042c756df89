"""How time and memory grow, and what the runtimes cost."""
