"""The reader for CSV, TSV and plain text."""
