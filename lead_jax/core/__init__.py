"""Decoding methods as pure functions of arrays. Nothing here knows a model."""
