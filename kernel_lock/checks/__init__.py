"""The gates: `check`, `verify` and `doctor`."""
