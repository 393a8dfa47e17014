"""From the loop form to machine code, and calls of that code."""
