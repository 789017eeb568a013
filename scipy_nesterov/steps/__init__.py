"""The algorithms: how each method gets from one iterate to the next."""
