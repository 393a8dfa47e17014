"""The KL divergence between two static networks. Start at `network_kl`."""
