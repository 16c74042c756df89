"""Before any fit: the roll call, the run's identity, and the agreement on columns."""
