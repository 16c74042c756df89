"""Any torch module as a model. Torch is imported only once a module has to run."""
