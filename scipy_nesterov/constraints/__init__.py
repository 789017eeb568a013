"""Constraints, by an augmented Lagrangian whose subproblems any of the methods can solve."""
