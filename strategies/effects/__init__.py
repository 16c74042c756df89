"""Effects with intervals, as a study publishes them. docs/effects.md has the methods in words.

They have a specification of their own, whatever a run does to predict: all complete rows, no
penalty, and nothing chosen by validation.

    server     the plan: Newton's method, and one more summary at its solution
    analysis   from those summaries to estimates, tests and curves
    forests    each site's own estimates, and their random-effects summary
    table      the result, and its terms in the user's units
    notes      what a reader must be told
"""
