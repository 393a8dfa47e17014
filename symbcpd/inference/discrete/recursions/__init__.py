"""The forward and backward recursions as array programs, over any semiring."""
