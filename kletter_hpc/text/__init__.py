"""Tools for text: counting tokens, splitting sentences and identifying languages."""
