"""The public methods, each a short recipe."""
