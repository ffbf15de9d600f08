"""The kinds of folder that are built from a run's stages: tune, redo and ablate."""
