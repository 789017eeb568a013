"""What users keep: snapshots of runs, as checkpoints and inside pickled results."""
