"""From overrides and study files to stored results."""
