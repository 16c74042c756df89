"""Local training: what is asked for, and the kernels that take the gradient steps."""
