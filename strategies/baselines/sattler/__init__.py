"""Recursive splitting: Sattler, Müller and Samek, "Clustered Federated Learning: Model-Agnostic
Distributed Multi-Task Optimization under Privacy Constraints" (arXiv 1910.01991).

All sites run FedAvg. Where a group's mean update has died down and its sites' own have not, they
pull in different directions, and the server cuts the group in two by the cosines between them.

Departures from the paper:
- Its thresholds on lengths are absolute. Ours are shares of the sites' first updates.
- Lengths and cosines come from sketches of the updates.
"""
