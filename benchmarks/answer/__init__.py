"""From files to an answer: strategy=auto, the verdicts, and a large site."""
