"""The scheduler and its executors."""
