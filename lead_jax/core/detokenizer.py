"""How tokens are spelled: the little that the core needs to know of a tokenizer."""

import dataclasses
from collections.abc import Callable, Sequence


@dataclasses.dataclass(frozen=True, eq=False)
class Detokenizer:
    pieces: Sequence[bytes] = dataclasses.field(repr=False)  # by token id
    encode: Callable[[str], Sequence[int]]
    special_tokens: frozenset[int] = dataclasses.field(default=frozenset(), repr=False)

    @classmethod
    def from_pieces(cls, pieces: Sequence[str | bytes]) -> Detokenizer:
        """From each token's text. Encoding takes the longest piece, and skips what has none."""
        spelled = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
        ids = {piece: token for token, piece in enumerate(spelled)}

        def encode(text: str) -> list[int]:
            tokens, rest = [], text.encode()
            while rest:
                length = next((n for n in range(len(rest), 0, -1) if rest[:n] in ids), 0)
                if length:
                    tokens.append(ids[rest[:length]])
                rest = rest[length or 1 :]
            return tokens

        return cls(spelled, encode)
