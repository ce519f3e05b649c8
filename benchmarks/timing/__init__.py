"""The rows of speed.py, and what runs on each side of them."""
