# Add to .pre-commit-config.yaml, and commit with the project's environment active.
repos:
  # A local hook: `check` reads the installed transformers, which pre-commit's own
  # environments don't have.
  - repo: local
    hooks:
      - id: kernel-lock
        name: kernel-lock check
        entry: kernel-lock check
        language: system
        pass_filenames: false
        files: ^(pyproject\.toml|kernels\.lock|kernel-lock\.toml|requirements.*\.txt|uv\.lock)$
