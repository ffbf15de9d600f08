"""The teachers, which are models that score a translation against its source."""
