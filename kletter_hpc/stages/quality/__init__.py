"""The stages pilot, proxy and score."""
