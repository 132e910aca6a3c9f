"""A Hugging Face Hub on loopback, for the tests, the demo and the benchmark. Not in the wheel."""
