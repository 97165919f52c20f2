"""Find the keys and string values of JSON, which may be truncated or use Python's quotes."""

import dataclasses
import re
from collections.abc import Iterator

from lead_jax.claims import labels
from lead_jax.claims.negation import Polarity
from lead_jax.claims.segments import Segment
from lead_jax.claims.tokens import PADDING

JSON_START = r"""(?: \{\s*+["'] | \[\s*+(?:\[\s*+){0,8}+(?:\{\s*+)?["'] )"""

_TOKEN = re.compile(
    r"""[\s,]*+ (?: (?P<open>[{\[]) | (?P<close>[}\]]) | [-+.\d][-+.\deE]*+
      | (?i:true|false|null|none)\b
      | (?P<quote>["']) (?P<string>(?:\\.|(?!(?P=quote))[^\\\n])*+) (?P=quote)?+ (?P<colon>\s*+:)? )
    """,
    re.VERBOSE,
)
_VALUE = re.compile(r"""\s*+(\[\s*+\]|\{\s*+\}|[^,{}\[\]\n]{0,80})""")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")


@dataclasses.dataclass
class _Container:
    polarity: Polarity  # of its items
    key_polarity: Polarity  # of the value of its latest key
    value_indices: list[int] = dataclasses.field(default_factory=list)  # of its own strings
    is_absent: bool = False


def read_json(text: str, start: int, end: int) -> tuple[list[tuple[Segment, bool]], int]:
    """Read the JSON value at `start`, up to its end or to the first token that is not JSON.

    Returns:
        Each string with whether it is a key, and the offset at which reading stopped.
    """
    strings, stack = list[tuple[Segment, bool]](), list[_Container]()
    position = start
    for match in _iterate_tokens(text, start, end):
        position = match.end()
        if match["open"]:
            polarity = stack[-1].key_polarity if stack else Polarity.ASSERTED
            stack.append(_Container(polarity, polarity))
        elif match["close"]:
            container = stack.pop()
            for index in container.value_indices if container.is_absent else ():
                if (segment := strings[index][0]).polarity is Polarity.ASSERTED:
                    strings[index] = segment._replace(polarity=Polarity.DENIED), False
            if not stack:
                break
        elif match["quote"]:
            container, string = stack[-1], _ESCAPE.sub(_decode_escape, match["string"])
            polarity = container.key_polarity
            if match["colon"]:
                value = _VALUE.match(text, position, end)[1]  # type: ignore[index]
                polarity = labels.get_label_polarity(string, value)
                polarity = container.polarity if polarity is Polarity.ASSERTED else polarity
                container.key_polarity = labels.get_value_polarity(
                    string, value, container.polarity
                )
                container.is_absent |= labels.is_absence_field(string, value)
            else:
                container.value_indices.append(len(strings))
            strings.append((Segment(match.start("string"), string, polarity), bool(match["colon"])))
    return strings, position


def _iterate_tokens(text: str, position: int, end: int) -> Iterator[re.Match[str]]:
    while match := _TOKEN.match(text, position, end):
        yield match
        position = match.end()


def _decode_escape(match: re.Match[str]) -> str:
    """Return the escaped character, padded to the length of the escape."""
    character = chr(int(match[1], 16)) if match[1] else {"n": "\n"}.get(match[2], match[2])
    character = " " if match[2] in ("t", "r", "b", "f") else character
    return character.ljust(len(match[0]), " " if character.isspace() else PADDING)
