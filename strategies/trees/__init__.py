"""`model.name=trees`: rules that all sites share as further inputs of a linear model.

They grow in stages of two exchanges. The sites send histograms of the loss's gradient and Hessian
under each rule, from which the server picks splits as gradient boosting does. Then they send
summaries, from which it fits *all* weights again, as RuleFit does (Friedman and Popescu, 2008).
That is why a few stages do the work of hundreds of boosting rounds.
"""
