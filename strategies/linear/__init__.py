"""The linear core: generalised linear and mixed models, fitted across sites.

A site's loss is expanded as a quadratic, which is exact for least squares. For other families it
holds near the point at which it was taken, so the sites send it again as the fit moves.

On arrays alone:

    quadratics   losses as quadratics, which add up over folds and sites
    basis        better coordinates for inputs that are nearly collinear
    reml         the mixed model's posterior, and its fit on the sites' quadratics
    variances    the update of its variances
    lbfgs        an inverse Hessian from gradients alone

With the sites:

    model        a job's model: its size, its varying weights and its prior
    bounds       the limits beyond which `auto`'s models do not extrapolate
    path         what a run may ask of them, which decides how it fits
    newton       the path on which the server has each site's quadratic
    marginal     the paths on which it has only sums, since each site keeps its own deviation
    summaries    quadratics by fold, on which the server can search by itself
    site, folds  the sites' half
"""
