"""The mixed model: random intercepts and slopes. `pooled` is its limit, in which nothing varies.

    minimise  sum_i [ loss_i(mu + b_i) + sum_j b_ij^2 / (2 t_j) ] + ridge * |mu|^2

    mu     Point.common           loss_i   the sum over the site's rows
    b_i    Point.deviations       t_j      Prior.variances, which the rows decide

It is GTVMin on the complete graph, with a squared penalty that has a coupling for each weight.
`strategies/linear` has its maths and its fitting paths.
"""
