"""A whole study: run, score, compare, sweep and report. The command line is a layer over it."""
