"""Which models roadsift uses, where their weights come from, and their PyTorch networks."""
