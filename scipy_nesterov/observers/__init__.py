"""Ways to watch a run. None of them changes it, and none costs anything when it is absent."""
