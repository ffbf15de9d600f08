"""Helpers that know nothing of translation: errors, logging, hashes, pools and model downloads."""
