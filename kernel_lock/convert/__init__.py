"""Importing and exporting other formats of lock."""
