"""Proving a corpus by training on it. Only the processes that train and evaluate import torch."""
