# Copy to .github/workflows/. The checks need no GPU, no token and no Hub.
name: Check the lock

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # The job's own requirements, as `check` asks its transformers which versions it loads.
      - run: pip install --requirement requirements.txt
      # List your GPU machines in `targets`, and this also checks that each has its builds.
      - name: Check the lock
        run: kernel-lock check
      - name: Look for legacy kernel references
        run: kernel-lock doctor .
