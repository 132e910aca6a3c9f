"""The hook: answering `kernels` from the lock, inside the user's process."""
