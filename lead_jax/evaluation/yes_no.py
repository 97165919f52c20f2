"""Reading yes and no. A text that says neither is never taken for one of them."""

import functools
import re
from collections.abc import Sequence

from lead_jax.evaluation.statements import declines
from lead_jax.evaluation.text import bare, sentences

_TRUTHS = {"yes": "yes", "true": "yes", "是": "yes", "是的": "yes", "有": "yes", "对": "yes"}
_TRUTHS |= {
    "no": "no",
    "false": "no",
    "nope": "no",
    "否": "no",
    "不": "no",
    "不是": "no",
    "没有": "no",
}
_OUTRIGHT = re.compile(
    rf"""(?:^\W*|[.!?:,]\s+(?:so\ )?|statement\ is\ ) ({"|".join(_TRUTHS)})
    (?: (?=\s*(?:[^\w\s/?-]|-\s|$)) | (?<=yes)(?=\s)
      | (?=\s+(?:there|it|the|i|you|because|since)\b) )""",
    re.IGNORECASE | re.VERBOSE,
)
_BOTH = re.compile(r"\b(?:yes\W+(?:or|and)\W+no|no\W+(?:or|and)\W+yes)\b(?! [a-z]{4})", re.I)
_RETRACTION = re.compile(r"[.,!] (?:but )?(?:wait|actually(?=,)|correction)\b", re.IGNORECASE)
_SOUGHT = re.compile(
    r"\b(?:(?:is|are) there|(?:do|can) you see|does th\w+ \w+ (?:contain|show|have)) "
    r"(?:an? |any )?(.+?)(?: in th\w+ \w+)?\?",
    re.IGNORECASE,
)
_EXISTENCE = re.compile(
    r"""(?:in\ th\w+\ \w+,\ )? (?:(?:the|this)\ (?:image|picture|photo)\ )?
    (?: (?P<absent> there(?:'s|\ is|\ are)(?:\ no|\ not|n't) | no(?=.*\ (?:is|are|can\ be)\b)
          | I(?:\ (?:do\ not|don't|cannot|can't)|(?:'m|\ am)\ (?:not\ able|unable)\ to)
            \ (?:see|find)
          | does(?:\ not|n't)\ (?:contain|show|have) | lacks )
      | there(?:'s|\ is|\ are) | I\ (?:can\ )?see | contains | shows )
    \ (?:an?\ |any\ |some\ |several\ )? (?P<thing>[\w\ -]+?)
    (?:\ (?:in|on|at|near|next|visible|present|here|is|are|can|sitting|standing|lying)\b|[.,]|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_THING = re.compile(r"\b(?:doubt|way|information|context|answer|image|picture|question)\b")
_LEAD_IN = re.compile(
    r"""(?:(?: (?: I\ (?:do\ )?apologi[sz]e | (?:my\ )?apologies | (?:I(?:'m|\ am)\ )?sorry )
            (?:\ for\ [\w\ ]{1,40}(?=[,.!]))?
          | I(?:'m|\ am)\ afraid | unfortunately | however | but
          | to\ answer\ (?:the|your)\ question
          | (?:based\ on|looking\ at)\ th\w+\ (?:provided\ )?(?:image|picture|photo)
            (?:\ (?:you\ )?provided)?
        )\b[,.!:]?\ ?)*""",
    re.IGNORECASE | re.VERBOSE,
)
_TRAILING_NEGATION = re.compile(r"(?:\b(?:no|not|cannot)|n't) (?!other)(?:\w+ ){0,3}$", re.I)
# Without a complement, an -ing form may be the head noun, as in "dog painting".
_PARTICIPLE_CLAUSE = re.compile(r" \w{2,}ing (?:an?|the|his|her|its|their|through|down|with) .*")
# As in "there is no dog on the sofa, but there is one on the floor".
_EXCEPTION_CLAUSE = re.compile(
    r"\bbut (?:there(?:'s| is| are)|I (?:can )?see) (?:an? )?([\w -]{1,40}?)"
    r" (?:in|on|at|near|next|behind|beside|under)\b"
)
_PERSON_NOUN = re.compile(
    r"(?:(?:young|old|elderly|little) )?(?:(?:wo)?m[ae]n|boys?|girls?|child|children)", re.I
)
_PLURAL_ENDINGS = {"fe?": "ves", "y": "ies", "person": "people", "man": "men", "mouse": "mice"}
_PLURAL_ENDINGS |= {"child": "children"}


def as_yes_or_no(word: str) -> str | None:
    return _TRUTHS.get(bare(word).lower().rstrip("."))


def yes_or_no(phrase: str, question: str = "") -> str | None:
    """Said outright; or else, by saying that the very thing asked for is there, or is not."""
    parts = [*map(bare, sentences(phrase))]
    if declines(parts[0]) or _BOTH.search(parts[0]):
        return None
    if said := [*_OUTRIGHT.finditer(text := ". ".join(parts))]:
        if retraction := _RETRACTION.search(text, said[0].end()):
            said = [word for word in said if word.start() >= retraction.end()]
        opens = said and said[0].start() == 0
        return _TRUTHS[said[0 if opens else -1][1].lower()] if said else None
    return _read_existence_claim(next(iter(_strip_lead_ins(parts)), ""), question)


def read_opening_answer(parts: Sequence[str], question: str) -> str | None:
    """Return the yes or no that a long reply gives before it elaborates.

    Args:
        parts: the reply's sentences. If the first gives no answer, a later one may state that the
            object in `question` is present or absent.
        question: the question that was asked, or "" if it is unknown.

    Returns:
        "yes" or "no"; None if the reply declines or contradicts itself.
    """
    parts = _strip_lead_ins([*map(bare, parts)])
    if not parts or declines(parts[0]):
        return None
    claims = [_read_existence_claim(part, question) for part in parts] if question else []
    answers = {yes_or_no(parts[0], question), yes_or_no(parts[-1], question), *claims} - {None}
    if len(answers) != 1:
        return None
    if answers == {"yes"} and (pattern := _compile_object_pattern(question)):
        prefixes = (part[: match.start()] for part in parts for match in pattern.finditer(part))
        if any(_TRAILING_NEGATION.search(prefix[-80:]) for prefix in prefixes):
            return None
    return answers.pop()


def _strip_lead_ins(parts: Sequence[str]) -> list[str]:
    """Remove apologies and connectives from each sentence's start, and drop emptied sentences."""
    return [*filter(None, (_LEAD_IN.sub("", part, count=1) for part in parts))]


def _read_existence_claim(sentence: str, question: str) -> str | None:
    if not (claim := _EXISTENCE.match(sentence)):
        return None
    if not question:
        return "no" if claim["absent"] and not _NO_THING.search(claim["thing"].lower()) else None
    pattern = _compile_object_pattern(question)
    if not pattern:
        return None
    if claim["absent"]:  # "no dog chasing a ball" and "no boy" deny less than was asked
        exception = _EXCEPTION_CLAUSE.search(sentence)
        is_elsewhere = exception and (exception[1] == "one" or pattern.fullmatch(exception[1]))
        return "no" if pattern.fullmatch(claim["thing"]) and not is_elsewhere else None
    subject = _PARTICIPLE_CLAUSE.sub("", claim["thing"])
    is_person = pattern.fullmatch("person") and _PERSON_NOUN.fullmatch(subject)
    return "yes" if is_person or pattern.fullmatch(subject) else None


@functools.lru_cache(1024)
def _compile_object_pattern(question: str) -> re.Pattern[str] | None:
    """Return a pattern for the object that `question` asks about, in the singular or plural."""
    if not (match := _SOUGHT.search(question)):
        return None
    name = match[1].lower()
    forms = {name, f"{name}s", f"{name}es", name.removesuffix("s")}
    forms |= {re.sub(f"{singular}$", plural, name) for singular, plural in _PLURAL_ENDINGS.items()}
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(forms)))})\b", re.IGNORECASE)
