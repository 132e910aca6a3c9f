"""What changed between two locks, for `diff` and the commands that lock.

A change goes through three stages, and each holds the one before it:

1. `summary.py` says which pin was added, moved or removed.
2. `details.py` adds the builds, splits, files and facts that differ. The two locks tell that.
3. `diff.py` adds the commits and the text of the files, from the cache or the Hub.

`outline.py` puts a change into words, which `render.py` prints.
"""
