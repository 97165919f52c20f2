"""Text and tables for a terminal, Markdown and a notebook. A model's text stays text in each."""

import html
import io
import re
import shutil
import sys
from collections.abc import Sequence

lazy import rich.box
lazy import rich.console
lazy import rich.table
lazy import rich.text

from lead_jax.core.escaping import escape_control_characters

type Rows = Sequence[Sequence[str]]  # the first is the header
type Part = str | Rows  # a line, or a table

_WIDTH = 240  # where there is no terminal to fit


class Shown:
    """A result that prints, and that shows itself in a notebook."""

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def markdown(self) -> str:
        """The same text and tables as Markdown."""
        parts = self.parts()
        return "\n".join(
            f"- {_escaped(x)}" if isinstance(x, str) else f"\n{markdown(x)}\n" for x in parts
        )

    def __repr__(self) -> str:
        return "\n".join(
            escape_control_characters(x) if isinstance(x, str) else plain(x) for x in self.parts()
        )

    def _repr_html_(self) -> str:
        parts = (_tag("div", x) if isinstance(x, str) else _html(x) for x in self.parts())
        # These classes keep a notebook from reading dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def note(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def plain(rows: Rows) -> str:
    header, *body = (
        [rich.text.Text(escape_control_characters(cell)) for cell in row] for row in rows
    )
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in body:
        table.add_row(*row)
    width, text = (
        shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH,
        io.StringIO(),
    )
    rich.console.Console(file=text, width=width, color_system=None, force_jupyter=False).print(
        table
    )
    return text.getvalue().removesuffix("\n")


def markdown(rows: Rows) -> str:
    lines = ["| " + " | ".join(map(_escaped, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _escaped(text: str) -> str:
    return re.sub(r"([\\|<>\[\]*`&])", r"\\\1", " ".join(escape_control_characters(text).split()))


def _html(rows: Rows) -> str:
    lines = ("".join(_tag("td" if n else "th", x) for x in row) for n, row in enumerate(rows))
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(escape_control_characters(text))}</{name}>"
