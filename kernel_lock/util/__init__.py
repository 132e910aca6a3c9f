"""Plumbing that knows nothing of kernels: files, threads and locks between processes."""
