"""FMTC: "Federated Multi-Task Clustering" (arXiv 2512.22897).

    minimise  sum_t [Tr(F_t' L_t F_t) + alpha |F_t - X_t W_t|^2] + beta |W|_Sp^p,   F_t' F_t = I

by ADMM on Z = W, where W stacks the sites' maps and |.|_Sp is the tensor Schatten p-norm.

    X_t   a site's features, (n, d)      W   state["maps"], (sites, d, k)
    L_t   their graph's Laplacian        Z   state["consensus"]
    F_t   their embedding, (n, k)        U   state["dual"], scaled by 1 / rho

The updates are derived from that objective; only a summary of the paper was available. The main
departures from it, with the settings that undo them; docs/fmtc.md has all:
- F takes polar steps, which need no step size (`fmtc.solver`).
- The sites' bases are aligned after round 1. Each F_t is defined only up to a rotation, and
  unaligned maps have little in common for a low-rank tensor to find (`fmtc.align`).
- The FFT runs along the cluster axis, so that the sites' order does not matter (`fmtc.axis`).
- Only related sites share a tensor, and a site keeps its own map if the others' suit it less
  (`fmtc.groups`).
- Images pass through landmarks before W (`fmtc.map`).
- F is not kept between rounds: it starts again from polar(X Z), so that a site holds no state.

`server/method.py` has the plan, and is the place to start reading.
"""
