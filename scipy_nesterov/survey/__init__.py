"""Measuring f around a point. It reports facts, which the stopping rule judges."""
