"""Specs, the lock and the declarations. Touches no network, no cache and no `kernels`."""
