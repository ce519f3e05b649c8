"""The stage graph of a study, its cache keys and cache lookups."""
