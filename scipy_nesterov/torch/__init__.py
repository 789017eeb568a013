"""The methods as a PyTorch optimizer. The solver runs on the host, wherever the parameters are."""

from scipy_nesterov.torch.optimizer import LMoQ

__all__ = ["LMoQ"]
