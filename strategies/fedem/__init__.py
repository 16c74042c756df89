"""FedEM: Marfoq, Neglia, Bellet, Kameni and Vidal, "Federated Multi-Task Learning under a Mixture
of Distributions" (arXiv 2108.10252).

    maximise over theta and pi    sum_i sum_rows log sum_j pi_ij p(y | x, theta_j)

It is IFCA with a soft choice for each row in place of a hard one for each site. docs/fedem.md has
the departures from the paper.
"""
