"""From declarations to a lock: what to lock, what the Hub says of it, and what changed."""
