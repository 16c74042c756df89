"""Effects with intervals, as a study publishes them. docs/effects.md has the methods in words.

They are estimated beside the run's fits, in the same exchanges: Newton's method with no ridge and
nothing chosen by validation, and then one more summary at its solution.
"""
