"""Accurate derivatives from numdifftools, for use before and after a run."""
