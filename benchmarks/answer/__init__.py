"""From files to an answer: strategy=auto, the verdicts, real tables, and a large site."""
