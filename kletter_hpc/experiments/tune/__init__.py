"""Finding the fastest settings on the user's own nodes."""
