"""The cost of a run across hosts, on a deployment that each part starts on this machine."""
