"""A reply without its markup, and in sentences."""

import re

_CONTROL = re.compile(r"<\|\w+\|>|<end_of_utterance>|```\w*|\r")
_PROGRAM = re.compile(r"```(?:python|asy)\b[^`]*```(?:\s*```\n[^`]*```)?")  # and what it "prints"
_DISPLAYED = re.compile(r"\n?(?:\\[\[(]|\$\$)\n([^\n]*)\n(?:\\[\])]|\$\$)")
_NARROW = {code: code - 0xFEE0 for code in range(ord("！"), ord("～") + 1)}
_NARROW |= str.maketrans("、’“”", ',\'""')
_WRAPPER = re.compile(r"\\(?:text(?:bf|rm|it)?|math(?:rm|bf|it)|mbox|boxed)\s*\{([^{}]*)\}")
_MARKUP = re.compile(r"\*\*|__|\\?\$|`|\\[()\[\]!]|\\(?:left|right|displaystyle)(?![a-z])")
SENTENCE_END = re.compile(r"(?<=[.!?])[ \t]++(?![=a-z]|\$=)|(?<=[.!?]\*\*) +|\n\s*")
BOLD = re.compile(r"\*\*([^*\n]*[^*\n:])\*\*(?!:)")  # and no heading


def cleaned(text: str) -> str:
    """Without control tokens and code, and with each displayed formula in its sentence."""
    text = _CONTROL.sub("", _PROGRAM.sub("", text)).lstrip().removeprefix("Assistant:")
    if any(opening in text for opening in ("$$\n", "\\[\n", "\\(\n")):
        text = _DISPLAYED.sub(r" $\1$", text)
    return (text if text.isascii() else text.translate(_NARROW).replace("。", ". ")).strip()


def unboxed(text: str) -> str:
    match = re.fullmatch(r"[\s$]*\\boxed\s*\{(.*)\}[\s$]*", text, re.DOTALL)
    return (match[1] if match else text).strip()


def bare(phrase: str) -> str:
    """Without Markdown's emphasis, LaTeX's delimiters and dollar signs."""
    if "\\" in phrase:
        phrase = re.sub(r"(?<!\\)\\[ ,;:]|\\q?quad", " ", _WRAPPER.sub(r" \1", phrase))
    return " ".join(_MARKUP.sub("", phrase).replace("~", " ").split()).strip("*_ ")


def sentences(text: str) -> list[str]:
    return [*filter(None, map(str.strip, SENTENCE_END.split(text)))] or [""]


def stressed_part(sentence: str) -> str | None:
    """Its one span in bold."""
    spans = BOLD.findall(sentence)
    return spans[0] if len(spans) == 1 else None
