"""Process-level services: memory limits, threads, cache directories and atomic writes."""
