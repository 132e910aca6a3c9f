"""What release 0.1.0 promised: its programs keep working, and what it stored opens whole.

These tests use only the public API and the command line, and never the wording of a message.
A failure here is a broken promise: repair the code, not the test.
"""
