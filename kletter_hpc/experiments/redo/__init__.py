"""Translating the worst of a run again, into a new run folder."""
