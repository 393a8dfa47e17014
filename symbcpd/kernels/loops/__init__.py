"""The loop form, and the lowering of an array program to it."""
