"""The built-in plugins. Each module is named after its plugin; modules that start with `_` are helpers."""
