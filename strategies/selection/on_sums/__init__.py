"""`auto` and the verdict under secure sums, where no site's own summary may be read.

The server fits each candidate once, to all fitted rows. Each site then cross-validates it at home:
one Newton step takes a fold's rows out of its model again, as in approximate leave-one-out
(Rad and Maleki, 2020). For least squares that is exact, given the variances. So no sums of a fold's
rows leave, and only the totals of the losses do.
"""
