"""The drop-in strategies beside Flower's FedAvg."""
