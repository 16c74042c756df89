"""`model.name=blend`: a weighted mean of linear, smooth and tree models.

Two sequences of mixed models grow in the same exchanges. One adds tree rules. The other adds an
indicator of each column's missing values and ramps between its quantiles, which give an additive
model, and then products of ramps, as MARS does (Friedman, 1991). Validation rows weigh all stages
of both, as in stacking (Breiman, 1996). Last, each site may deviate in all weights.

The models are averaged on the scale of their outputs, so the blend is one linear model on all their
rules.
"""
