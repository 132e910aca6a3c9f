"""A tiny FP8 Qwen3 under torchrun, with and without the lock. Run it with `scripts/demo`."""
