"""The one loop, its state and its result."""
