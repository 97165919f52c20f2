"""How a label and its value modify each other: "People: none", or "Not visible: a dog".

A label is a JSON key, a heading, the first cell of a table's row, or the words before a colon.
"""

import re

from lead_jax.claims.negation import Polarity

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+(?:\.\d+)?|\[\s*\]|\{\s*\}|[,.;!]")
_EMPTY_VALUE = re.compile(
    r"""(?: there\ (?:is|are|was|were)\ )?
    (?: (?:none|nothing|absent|missing)\b(?!\ (?:of|but|other|except))
      | (?:no|false|zero|0|\[\s*\]|\{\s*\})(?=\ [,.;!]|$)
      | (?:(?:is|are|it\ is|they\ are)\ )?not\ (?:visible|present|shown|seen|detected|found)\b )""",
    re.VERBOSE,
)
_UNINFORMATIVE_VALUE = re.compile(
    r"(?:there (?:is|are|was|were) )?no(?:body)?\b|(?:null|n a|unknown|unclear|not applicable)\b"
)
_ABSENCE_LABEL = re.compile(
    r"""\b(?: absent | missing | not\ (?:visible|present|shown|seen|detected|found|in\ the\ \w+)
      | (?:not|n\ t|cannot|\w+n\ t)\ (?:contain|include|show|see)(?:\ any)?(?:\ of)?
        (?:\ the\ following)?(?:\ objects|\ items)?
      | (?:is|are)\ no )(?:\ (?:objects|items|(?:in|from)\ the\ \w+))?$""",
    re.VERBOSE,
)
_WRITING_LABEL = re.compile(
    r"\b(?:ocr|reads|says|inscription|(?:sign|visible|detected|written) text|text (?:on|in) .*)$"
)
# A short value under each is no object ("Color: orange"), but a sentence may name one.
_ATTRIBUTE_LABEL = re.compile(r"\b(?:colou?rs?|materials?|brand|url|path|filename|id)$")
_MAX_ATTRIBUTE_WORDS = 3
# As a whole label, each names a field of a record and not an object in the image.
_FIELD_NAME = re.compile(
    r"(?:(?:bounding|b) ?)?box(?:es)?(?: 2 d)?|(?:label|tag|key|file|class|mask|field|column)s?"
)
_PRESENCE_KEY = re.compile(r"(?:is )?(?:present|visible|detected|found|exists|in image|count)")
_MAX_LENGTH = 200  # characters of a label or a value that are read


def get_label_polarity(label: str, value: str) -> Polarity:
    """Return the polarity of the objects that `label` names, given the start of its `value`."""
    label, value = _normalize_words(label), _normalize_words(value[:_MAX_LENGTH])
    if _FIELD_NAME.fullmatch(label):
        return Polarity.UNSTATED
    if _EMPTY_VALUE.match(value):
        return Polarity.DENIED
    return Polarity.UNSTATED if _UNINFORMATIVE_VALUE.match(value) else Polarity.ASSERTED


def get_value_polarity(label: str, value: str, inherited: Polarity) -> Polarity:
    """Return the polarity of the objects in `value`: `inherited`, unless `label` changes it."""
    label = _normalize_words(label)
    if _ABSENCE_LABEL.search(label):
        return Polarity.DENIED
    is_short = len(value[:_MAX_LENGTH].split()) <= _MAX_ATTRIBUTE_WORDS
    is_unstated = _WRITING_LABEL.search(label) or (is_short and _ATTRIBUTE_LABEL.search(label))
    return Polarity.UNSTATED if is_unstated else inherited


def is_absence_field(label: str, value: str) -> bool:
    """Return whether a field such as `"present": false` denies the record that contains it."""
    is_presence_key = _PRESENCE_KEY.fullmatch(_normalize_words(label))
    return bool(is_presence_key) and get_label_polarity(label, value) is Polarity.DENIED


def _normalize_words(text: str) -> str:
    return " ".join(_WORD.findall(text[-_MAX_LENGTH:])).lower()
