"""Many problems at once, with one vectorised call a round."""

from scipy_nesterov.many.minimize import minimize_many

__all__ = ["minimize_many"]
