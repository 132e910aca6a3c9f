"""The cache: its layout, what proves it intact, and the sources that fill it."""
