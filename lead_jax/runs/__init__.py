"""Data files in, run folders out."""
