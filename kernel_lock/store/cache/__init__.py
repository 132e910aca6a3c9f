"""Verifying, filling and pruning the Hugging Face cache. `cache.py` is the entry point.

paths       location, layout
checking    receipts, then scan, then verifier
writing     install, writer, staging, pinned_folder
removing    records, prune
"""
