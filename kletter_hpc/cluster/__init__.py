"""Submitting, requeueing and accounting for a run's jobs on SLURM."""
