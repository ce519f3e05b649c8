"""The objects that pass between stages, the plugin contract and the registry."""
