"""The stages of a run. Each package declares its stages and owns the files that they write."""
