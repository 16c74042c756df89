"""Did learning together help? Each method against `local`, on rows that neither was fitted to.

site        pairs the two models' losses row by row
server      on the test rows or, under `auto` on summaries, on all rows by cross-validation
maths       the gains, their intervals and the verdicts
shrinkage   lets a site with few rows borrow from the others
"""
