"""The controls that a site's owner sets, and that no run can loosen. The exit applies them all."""
