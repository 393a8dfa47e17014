"""The KL divergence between two networks."""
