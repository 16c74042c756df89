"""The baselines: every site alone, one model for all (FedAvg), and that model fine-tuned.

FedAvg is from McMahan et al., "Communication-Efficient Learning of Deep Networks from
Decentralized Data" (2017). All three take the same steps from the same start as IFCA.
"""
