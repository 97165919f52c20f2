"""Flax backbones: one text decoder, and a vision tower for each family."""
