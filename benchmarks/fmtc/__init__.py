"""FMTC against its baselines, and the questions that its paper leaves open."""
