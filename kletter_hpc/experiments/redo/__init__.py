"""Translating a run's rejects and worst documents again, into a new run folder."""
