"""The lock's format: specs, the model, and its text."""
