"""The implementations of `Engine` that need no torch."""
