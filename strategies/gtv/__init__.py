"""GTVMin: Jung, "Analysis of Total Variation Minimization for Clustered Federated Learning"
(arXiv 2403.06298).

    minimise  sum_i L_i(w_i) + alpha * sum_edges A_ij phi(w_i - w_j),   each edge once

    w     state["answer"], (sites, size)     A     Graph.weights
    L_i   the site's mean loss + ridge       B     Graph.incidence, so that B w = w_i - w_j
    phi   gtv.penalty                        u     state["forces"], the edges' dual variables

The source states the problem and leaves the solver open. In both of ours a site does one thing:
given a centre v and a pull r, it returns argmin L_i(w) + r / 2 |w - v|^2. A linear model solves
that exactly, and a network takes a round of gradient steps on it. The server does all graph work.
"""
