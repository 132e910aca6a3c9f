"""Run by other interpreters, so they import nothing of ours. Each has a `report` function."""
