"""The public functions: those on runs, those on experiments, and those that need no run."""
