"""Rounds of local steps and averaging, over one model or several.

FedAvg, IFCA and its rivals differ in how a site comes by its model. All train it like this.
"""
