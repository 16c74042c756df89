"""A site's loss as a quadratic, for each fold. On these the server fits and scores by itself.

The quadratic is exact for least squares. For other families it holds near the point at which it
was taken, so the sites send it again as the fit moves: that is Newton's method.
"""
