"""A compact notation for the claims of a text."""

from lead_jax.claims.finding import find_claims


def format_claims(text):
    """Return the spans of `text`, as in "dog, no cat", where "no" marks a denied object."""
    return ", ".join("no " * x.negated + text[x.start : x.end] for x in find_claims(text))
