"""The shipped trials of the standard benchmark, and their pairing with a user's trials."""
