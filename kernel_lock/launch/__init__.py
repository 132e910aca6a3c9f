"""Starting a job so that the lock applies to it."""
