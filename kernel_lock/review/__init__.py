"""What changed between two locks, and what the Hub has that is newer."""
