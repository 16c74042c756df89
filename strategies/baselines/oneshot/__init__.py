"""One-shot clustering: Ghosh, Hong, Yin and Ramchandran, "Robust Federated Learning in a
Heterogeneous Environment" (arXiv 1906.06629), without its defence against Byzantine sites.

Sites train alone, the server clusters their models once by k-means, and each cluster runs FedAvg.
A site sends a sketch of its model, which keeps distances, so the server need not hold them all.
"""
