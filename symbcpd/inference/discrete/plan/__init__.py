"""From a network to the factors and the elimination order of each step."""
