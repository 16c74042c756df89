"""IFCA: Ghosh, Chung, Yin and Ramchandran, "An Efficient Framework for Clustered Federated
Learning" (arXiv 2006.04088).

    minimise over theta_1 ... theta_k    sum_i n_i min_j L_i(theta_j)

    theta_j   Models.weights(j)         k     ifca.clusters
    n_i       own["rows"]               tau   train.steps

`server/method.py` has the plan, and docs/ifca.md every departure from the paper. The main ones:
- Averages are weighted by rows. The paper's sites are all one size.
- A search finds the first groups and their number. Random models can leave two groups in one
  cluster for good, with no cluster empty to show it.
- A site whose choice is stable chooses only now and then.
"""
