"""Effects: how often their intervals hold the truth in simulated studies."""
