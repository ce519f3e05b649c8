"""Tables of named columns, and the rules that select their features, for files and DataFrames alike."""
