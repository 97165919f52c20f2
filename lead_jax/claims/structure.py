"""Split a text into segments of prose and code, by its Markdown and JSON structure."""

import re
from collections.abc import Iterator

from lead_jax.claims import labels
from lead_jax.claims.json_reader import JSON_START, read_json
from lead_jax.claims.negation import Polarity
from lead_jax.claims.segments import Segment
from lead_jax.claims.sentences import WRITING_CUE

# A fence that is not closed runs to the end, since the text may be unfinished.
_BLOCK = re.compile(
    rf"""(?P<fence>`{{3,}}+|~{{3,}}+) (?:(?P<language>[\w+#-]*+)[ \t\r]*+(?:\n|\Z))?
        (?P<body>.*?) (?:```++|~~~++|\Z)
    | {JSON_START}""",
    re.VERBOSE | re.DOTALL,
)
_PROSE_LANGUAGES = ("", "text", "txt", "plain", "plaintext", "caption", "markdown", "md")
_DATA_LANGUAGES = ("json", "jsonl", "json5", "yaml", "yml", "csv", "xml")
_CODE_LINE = re.compile(
    r"""^[ \t]*+(?: (?:import|from)\ [\w.]++(?:\ import\ .*|\ as\ \w+)?$ | \$\ \w | \#include
      | (?:(?:def|class|function|return|const|let|var)\ )?[\w.\[\]]++(?:\((?!s\))|\ ?[-+*/]?=)
      | SELECT\ .*FROM\  )""",
    re.VERBOSE | re.MULTILINE,
)
_LINE = re.compile(
    r"(?=[^\n])(?P<marker>[ \t>]*+(?:(?P<heading>#++)|(?P<bullet>[-*+•]|\d++[.)])(?=\s))?)"
    # A long line that breaks off before a lowercase word was wrapped, and continues.
    r"(?P<content>(?:[^\n]{40,}+(?<![.!?:|])\n(?=[ \t]*+[a-z]))*+[^\n]*)"
)
_LABEL = re.compile(r"(?P<label>[^:|.!?\"“]{1,80}?)(?::(?![\d/])|(?<=\*\*) [-–—] )[\s*_]*+")
_HEADING_CONTENT = re.compile(r"\s*+\*\*[^*]++\*\*\s*+|.*:[*_\s]*+", re.DOTALL)
_CELL = re.compile(r"[^|]+")
_TABLE_RULE = re.compile(r"[\s|:]*+-[-\s|:]*+")
_MAX_LABEL_WORDS = 4  # more words before a colon are a clause, which its value does not negate


def split_segments(text: str) -> Iterator[Segment]:
    """Yield the segments of `text` in order. Markup between them belongs to none."""
    return _split_blocks(text, 0, len(text))


def _split_blocks(text: str, position: int, end: int) -> Iterator[Segment]:
    while match := _BLOCK.search(text, position, end):
        yield from _split_lines(Segment(position, text[position : match.start()]))
        if match["fence"]:
            if _is_code_block(match):
                yield Segment(match.start(), match[0], is_code=True)
            else:
                yield from _split_blocks(text, *match.span("body"))
            position = match.end()
        else:
            strings, position = read_json(text, match.start(), end)
            for segment, is_key in strings:
                yield from [segment] if is_key else _split_lines(segment)
    yield from _split_lines(Segment(position, text[position:end]))


def _is_code_block(match: re.Match[str]) -> bool:
    language = (match["language"] or "").lower()
    if language in _PROSE_LANGUAGES:
        return bool(_CODE_LINE.search(match["body"]))
    return language not in _DATA_LANGUAGES


def _split_lines(block: Segment) -> Iterator[Segment]:
    """Yield the labels, values and cells of each line of Markdown or plain text."""
    lines = [line for line in _LINE.finditer(block.text) if line["content"].strip()]
    list_polarity, list_indent = block.polarity, -1  # set by a line such as "Not visible:"
    column_labels = list[str]()
    for index, line in enumerate(lines):
        content, start = line["content"], block.start + line.start("content")
        next_content = lines[index + 1]["content"] if index + 1 < len(lines) else ""
        indent = len(line["marker"]) if line["bullet"] else -1
        is_list_item = indent > list_indent or content.lstrip().startswith(('"', "“"))
        if not is_list_item:
            list_polarity, list_indent = block.polarity, -1
        segment = Segment(start, content, list_polarity)
        if _CODE_LINE.match(content):
            yield segment._replace(is_code=True)
        elif content.lstrip().startswith("|"):
            if _TABLE_RULE.fullmatch(next_content):
                column_labels = _CELL.findall(content.strip())
            else:
                yield from _split_table_row(segment, column_labels)
        elif line["heading"] or _HEADING_CONTENT.fullmatch(content):
            yield _apply_value(segment, next_content)
            polarity = labels.get_value_polarity(content, next_content, list_polarity)
            if polarity is not list_polarity:
                list_polarity, list_indent = polarity, indent
        elif (match := _LABEL.match(content)) and not _is_writing_label(match):
            label, value = match["label"], content[match.end() :]
            yield _apply_value(segment._replace(text=label), value)
            polarity = labels.get_value_polarity(label, value, list_polarity)
            yield Segment(start + match.end(), value, polarity)
        else:
            yield segment


def _is_writing_label(label: re.Match[str]) -> bool:
    """Return whether a label introduces a quoted sign, which must be read with its label."""
    return label.string.startswith(('"', "“"), label.end()) and bool(WRITING_CUE.search(label[0]))


def _split_table_row(row: Segment, column_labels: list[str]) -> Iterator[Segment]:
    cells = list(_CELL.finditer(row.text.rstrip(), row.text.index("|")))
    for index, cell in enumerate(cells):
        label = column_labels[index] if index < len(column_labels) else ""
        polarity = labels.get_value_polarity(label, cell[0], row.polarity)
        segment = Segment(row.start + cell.start(), cell[0], polarity)
        yield _apply_value(segment, cells[1][0]) if index == 0 and cells[1:] else segment


def _apply_value(label: Segment, value: str) -> Segment:
    """Return `label` with the polarity that `value` gives it."""
    polarity = labels.get_label_polarity(label.text, value)
    is_clause = len(label.text.split()) > _MAX_LABEL_WORDS
    return (
        label if is_clause or polarity is Polarity.ASSERTED else label._replace(polarity=polarity)
    )
