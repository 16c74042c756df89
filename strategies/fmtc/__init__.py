"""FMTC: "Federated Multi-Task Clustering" (arXiv 2512.22897).

    minimise  sum_t [Tr(F_t' L_t F_t) + alpha |F_t - X_t W_t|^2] + beta |W|_Sp^p,   F_t' F_t = I

by ADMM on Z = W, where W stacks the sites' maps and |.|_Sp is the tensor Schatten p-norm.

    X_t   a site's rows, (n, d)          W   state["maps"], (sites, d, k)
    L_t   their graph's Laplacian        Z   state["consensus"]
    F_t   their embedding, (n, k)        U   state["dual"], scaled by 1 / rho

The updates are derived from that objective; only a summary of the paper was available. Departures
from what is known of it:
- F takes polar steps, which need no step size, in place of projected gradient steps.
- The sites' bases are aligned after round 1. Each F_t is defined only up to a rotation, and
  unaligned maps have little in common for a low-rank tensor to find.
- The tensor's FFT runs along the cluster axis, so that the order of the sites does not matter.
- F is not kept between rounds: it starts again from polar(X Z), so that a site holds no state.
"""
