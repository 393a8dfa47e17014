"""From a network to each step's factors and elimination order. Start at `planner`."""
