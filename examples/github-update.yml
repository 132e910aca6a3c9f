# Copy to .github/workflows/, and allow Actions to create pull requests in the repository's
# settings. It keeps one pull request open, and overwrites that branch on each run.
name: Update the lock

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  update:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --requirement requirements.txt
      - name: Move the pins
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # Only for private or gated files.
        # The log says which pins the policy kept, and why.
        run: |
          kernel-lock update
          kernel-lock diff "$(git rev-parse HEAD)" --markdown >"$RUNNER_TEMP/changes.md"
      # Don't count on other workflows to run for a pull request that github.token opens.
      - name: Check the lock
        run: kernel-lock check
      - name: Open or refresh the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git diff --quiet && exit 0
          git switch --force-create update-kernels
          git -c user.name="Kernel updates" -c user.email=kernel-updates@example.com \
            commit --all --message "Update the lock"
          git push --force origin update-kernels

          body="$RUNNER_TEMP/changes.md"
          number=$(gh pr list --head update-kernels --json number,isCrossRepository \
            --jq '.[] | select(.isCrossRepository | not) | .number')
          if [ -n "$number" ]; then
            gh pr edit "$number" --body-file "$body"
          else
            gh pr create --head update-kernels --title "Update the lock" --body-file "$body"
          fi
