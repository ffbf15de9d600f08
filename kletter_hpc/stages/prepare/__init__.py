"""The stages prepare and index."""
