"""This package applies the lock's tuning inside a job, and records new tuning under `tune`."""
