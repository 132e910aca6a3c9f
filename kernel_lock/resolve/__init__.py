"""From declarations to pins: asking the Hub, and writing the lock."""
