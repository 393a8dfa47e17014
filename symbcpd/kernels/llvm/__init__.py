"""The native backend: the loop form compiled by LLVM, cached, and called on threads. Start at `native`."""
