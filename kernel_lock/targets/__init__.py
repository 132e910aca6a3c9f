"""Machines, and which builds of a kernel each would load."""
