from mlbench.cli import program

raise SystemExit(program())
