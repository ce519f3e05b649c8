"""The plugin contract, the registry and the loader of users' files."""
