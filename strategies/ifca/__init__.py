"""IFCA: Ghosh, Chung, Yin and Ramchandran, "An Efficient Framework for Clustered Federated
Learning" (arXiv 2006.04088), with model averaging.

    minimise over theta_1 ... theta_k    sum_i n_i min_j L_i(theta_j)

    theta_j   state["models"][j]        k     ifca.clusters
    n_i       own["rows"]               tau   train.steps

Departures from the paper:
- Averages are weighted by rows. The paper's sites are all one size.
- By default the first round's groups come from sketches of the sites' gradients, and all models
  start alike. Random models can leave two groups in one cluster for good, with no cluster empty to
  show it. `ifca.start=random` is the paper's start.
"""
