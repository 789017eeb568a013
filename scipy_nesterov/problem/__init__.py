"""What the user hands over, made clean: options, bounds and the objective."""
