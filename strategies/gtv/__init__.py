"""GTVMin: Jung, "Analysis of Total Variation Minimization for Clustered Federated Learning"
(arXiv 2403.06298).

    minimise  sum_i L_i(w_i) + alpha * sum_edges A_ij phi(w_i - w_j),   each edge once
    subject to  |w_i| <= R,   if there is a bound R, which is Coupling.radius

    w     Solution.models, (sites, size)     A     Graph.weights
    L_i   the site's mean loss + ridge       B     Graph.incidence, so that B w = w_i - w_j
    phi   Coupling.penalty                   u     Solution.duals, the edges' dual variables

The source states the problem and leaves the solver open. `server/method.py` is the whole plan,
and each of `server/solvers` is one phase of it. The server does all graph work.
"""
