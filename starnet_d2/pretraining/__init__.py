"""Making the weights that we ship, from unlabelled photos."""
