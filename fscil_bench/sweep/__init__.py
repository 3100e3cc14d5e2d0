"""A grid of runs from a suite file: what to run, and where."""
