"""The unit in which a text's structure is handed to the sentence reader."""

from typing import NamedTuple

from lead_jax.claims.negation import Polarity


class Segment(NamedTuple):
    """A run of prose or code that starts at offset `start` of the original text.

    Attributes:
        text: as long as the original range, with JSON escapes decoded and padded.
        polarity: what the structure around it makes of the objects that it would assert.
    """

    start: int
    text: str
    polarity: Polarity = Polarity.ASSERTED
    is_code: bool = False
