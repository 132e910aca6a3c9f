"""All that we know of the internals of `kernels` and of its callers."""
