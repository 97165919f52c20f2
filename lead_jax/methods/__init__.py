"""The decoding methods, one in each file, written against the core alone."""
