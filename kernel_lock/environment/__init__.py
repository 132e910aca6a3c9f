"""What a Python environment is and holds, learnt by asking its own interpreter."""
