"""Stock `kernels` and kernel-lock side by side, against the local Hub. Run `scripts/benchmark`."""
