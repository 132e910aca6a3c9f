"""The Hugging Face cache: its layout, what proves a build intact, and writing to it."""
