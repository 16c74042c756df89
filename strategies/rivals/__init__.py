"""The personalised methods that a paper compares with. docs/baselines.md has the departures.

    FedProx   Li et al. 2020 (arXiv 1812.06127)      FedRep   Collins et al. 2021 (arXiv 2102.07078)
    Ditto     Li et al. 2021 (arXiv 2012.04221)      FedBN    Li et al. 2021 (arXiv 2102.07623)

Each is FedAvg with another `LocalTraining`. Sites keep nothing, so the server holds what is theirs.
"""
