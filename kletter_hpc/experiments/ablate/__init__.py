"""Comparing corpora by training a model on each. Each corpus is called an arm.

Only the processes that train and evaluate import torch.
"""
