"""The line search and the stopping rule that all methods share."""
