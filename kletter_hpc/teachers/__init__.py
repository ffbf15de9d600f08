"""The teachers. A teacher is a model that scores a translation against its source.

It is too slow for a whole corpus, so it scores only a sample, from which a cheap proxy learns to predict its scores.
"""
