"""A project on disk: finding it, reading its declarations, and changing its files."""
