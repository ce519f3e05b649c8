"""One trial as a graph of stages, and the code that runs a stage. Every interface runs this code."""
