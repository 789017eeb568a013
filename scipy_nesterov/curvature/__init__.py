"""Models of the inverse Hessian, learned from steps and changes in the gradient."""
