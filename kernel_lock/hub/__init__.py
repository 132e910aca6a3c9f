"""Every HTTP request that we make. Knows nothing of the cache."""
