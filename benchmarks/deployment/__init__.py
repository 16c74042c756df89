"""The cost of a run across hosts, on the deployment whose kit FEDKIN_KIT names."""
