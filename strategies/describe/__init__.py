"""Describing the cohort: the "Table 1" of a paper, and Kaplan-Meier curves. Nothing is fitted.

The overall figures come from sums alone, so they are the same under secure sums. A site's own
figures come only in the clear, and without the cells that are under its node's minimum.

    variables   what is described, as data that travels to the sites
    site        counting
    quantiles   exact quantiles of all sites' rows, from counts
    maths       suppression, and the Kaplan-Meier estimate
    server      the plan, and its result
"""
