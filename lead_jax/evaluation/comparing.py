"""Two runs on the same rows: how much they differ, and whether that is more than noise."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import scipy.special

from lead_jax.core.errors import InputError
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.controls import control
from lead_jax.evaluation.marks import FAILED, RIGHT, VERDICTS
from lead_jax.evaluation.scoring import Score, Scorer, value
from lead_jax.inputs.cells import normalize_id
from lead_jax.inputs.columns import ROLES

RESAMPLES = 2000
LEAST_GROUPS = 10  # below this, a bootstrap interval is too narrow to trust
_DRAWS_AT_ONCE = 2**22
_ONLY_IN_PAIRS = {"chair_s": ("chair_",), "rating": ("rating", "hallucination_rate")}
_ONLY_IN_PAIRS |= {"amber_hal": ("amber_hal", "amber_chair", "amber_cog")}


class Difference(NamedTuple):
    baseline: float | None
    value: float | None
    change: float | None
    interval: tuple[float, float] | None  # 95%, of the change
    within_noise: bool
    value_interval: tuple[float, float] | None  # 95%, of the value itself


class Controlled(NamedTuple):
    """The other run against the baseline's control."""

    description: str
    differences: dict[str, Difference]

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: x._asdict() for name, x in self.differences.items()}
        return {"description": self.description, "metrics": metrics}


@dataclasses.dataclass(frozen=True)
class Comparison:
    baseline: Score
    other: Score
    differences: dict[str, Difference]
    fixed: list[int]  # indices of rows
    damaged: list[int]
    mcnemar_p: float
    partings: list[int | None]  # for each row, its first token that differs
    notes: list[str]
    failed: tuple[int, int]  # rows of each run, which are left out
    control: Controlled | None

    @property
    def counts(self) -> tuple[dict[str, int], dict[str, int]]:
        """Each run's verdicts."""
        first, second = self.failed
        return self.baseline.counts | {FAILED: first}, self.other.counts | {FAILED: second}

    def to_dict(self) -> dict[str, Any]:
        keys = [{"id": row.key[0], "sample": row.key[1]} for row in self.other.answers.rows]
        parted = zip(keys, self.partings, strict=True)
        return {
            "baseline": self.baseline.answers.name,
            "run": self.other.answers.name,
            "rows": len(keys),
            "groups": len({*self.other.groups}),
            "headline": self.other.headline,
            "coverage": {"baseline": self.baseline.covers(), "run": self.other.covers()},
            "metrics": {name: x._asdict() for name, x in self.differences.items()},
            "control": self.control and self.control.to_dict(),
            "counts": dict(zip(("baseline", "run"), self.counts, strict=True)),
            "fixed": [keys[index] for index in self.fixed],
            "damaged": [keys[index] for index in self.damaged],
            "mcnemar_p": self.mcnemar_p,
            "first_different_token": [{**key, "token": at} for key, at in parted if at is not None],
            "notes": self.notes,
        }


def compare(
    baseline: Answers, other: Answers, scorer: Scorer = Scorer(), *, needs_gold: bool = True
) -> Comparison:
    """On the rows that both have, and that failed in neither."""
    before, after = paired(baseline, other)
    notes = [f"{run.name}: {note}" for run in (baseline, other) for note in run.notes]
    if apart := len({*map(pairing(baseline, other), (*baseline.rows, *other.rows))}) - len(before):
        notes.append(f"{apart:,} rows are left out: they failed, or only one run has them")
    if len({run.prompt_version for run in (*baseline.runs, *other.runs)}) > 1:
        notes.append(
            "one run is from a release that built some prompts otherwise; repeating its `run` "
            "command checks whether that touches these rows"
        )
    scorer = shared_scorer(baseline, other, scorer)
    first, second = (
        scorer.score(dataclasses.replace(run, rows=rows, notes=()), needs_gold=needs_gold)
        for run, rows in ((baseline, before), (other, after))
    )

    pairs = [(a.verdict, b.verdict) for a, b in zip(first.marks, second.marks, strict=True)]
    changed = [
        i for i, pair in enumerate(pairs) if pair.count(RIGHT) == 1 and {*pair} <= {*VERDICTS}
    ]
    fixed, damaged = ([i for i in changed if pairs[i][side] == RIGHT] for side in (1, 0))
    p = mcnemar(len(fixed), len(damaged))
    differences = _differences(first, second)
    for name in differences.keys() & {"accuracy", "chair_s", "amber_hal"}:  # one verdict per row
        # AMBER mixes captions with questions, and each metric is tested on its own rows.
        is_counted = [
            name in a.ratios or name in b.ratios
            for a, b in zip(first.marks, second.marks, strict=True)
        ]
        if mcnemar(*(sum(is_counted[i] for i in rows) for rows in (fixed, damaged))) >= 0.05:
            differences[name] = differences[name]._replace(within_noise=True)
    partings = [parting(a, b) for a, b in zip(before, after, strict=True)]
    notes += [*dict.fromkeys([*first.notes, *second.notes]), *_warnings(differences)]
    failed = sum(row.failed for row in baseline.rows), sum(row.failed for row in other.rows)
    found = differences, fixed, damaged, p, partings, notes, failed
    return Comparison(first, second, *found, _controlled(first, second, scorer))


def _controlled(first: Score, second: Score, scorer: Scorer) -> Controlled | None:
    if (found := control(first, second, scorer)) is None:
        return None
    sums = {name: second.sums[name] for name in found.score.sums}
    return Controlled(
        found.description, _differences(found.score, dataclasses.replace(second, sums=sums))
    )


def shared_scorer(baseline: Answers, other: Answers, scorer: Scorer) -> Scorer:
    """With what either run recorded, so that both are scored alike."""
    scorer = scorer.for_run(baseline).for_run(other)
    benchmark = scorer.benchmark_of(baseline).name or scorer.benchmark_of(other).name
    return (
        scorer
        if scorer.benchmark == benchmark
        else dataclasses.replace(scorer, benchmark=benchmark)
    )


def mcnemar(fixed: int, damaged: int) -> float:
    """The exact two-sided test. It takes rows as independent, which the intervals do not."""
    return min(2 * float(scipy.special.bdtr(min(fixed, damaged), fixed + damaged, 0.5)), 1.0)


def parting(a: Answer, b: Answer) -> int | None:
    """The first token at which two answers differ; the first word, if either has no token ids."""
    first, second = (
        (a.tokens, b.tokens) if a.tokens and b.tokens else (a.text.split(), b.text.split())
    )
    differing = (i for i, (x, y) in enumerate(zip(first, second, strict=False)) if x != y)
    return None if first == second else next(differing, min(len(first), len(second)))


def resampled(sums: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """[rows, ...] to its totals [RESAMPLES, ...], over whole groups drawn with replacement."""
    names, members = np.unique(np.asarray(groups, object), return_inverse=True)
    totals, count = np.zeros((len(names), sums[0].size)), len(names)
    np.add.at(totals, members, sums.reshape(len(sums), -1))
    rng, parts = np.random.default_rng(0), []
    for draws in np.array_split(np.arange(RESAMPLES), -(-RESAMPLES * count // _DRAWS_AT_ONCE)):
        weights = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in draws]
        parts.append(np.reshape(weights, (len(draws), count)) @ totals)
    return np.concatenate(parts).reshape(RESAMPLES, *sums.shape[1:])


def interval(samples: np.ndarray) -> tuple[float, float] | None:
    samples = samples[np.isfinite(samples)]
    if len(samples) < RESAMPLES / 2:
        return None
    low, high = np.percentile(samples, (2.5, 97.5))
    return float(low), float(high)


def _differences(first: Score, second: Score) -> dict[str, Difference]:
    names, none = [*{**first.sums, **second.sums}], np.zeros((len(first.marks), 2))
    sums = np.array([[score.sums.get(x, none) for score in (first, second)] for x in names])
    # A caption or a rating that only one run has would count for that run alone.
    for leading, family in _ONLY_IN_PAIRS.items():
        if leading in names:
            both = (sums[names.index(leading), :, :, 1] > 0).all(axis=0)
            sums[[name.startswith(family) for name in names]] *= np.reshape(both, (-1, 1))
    totals = resampled(np.moveaxis(sums, 2, 0), first.groups)
    few = len({*first.groups}) < LEAST_GROUPS
    differences = {}
    for index, name in enumerate(names):
        a, b = (float(x) if np.isfinite(x) else None for x in value(name, sums[index].sum(axis=1)))
        span = interval(np.diff(value(name, totals[:, index]))[:, 0])
        noise = few or span is None or span[0] - 1e-12 <= 0 <= span[1] + 1e-12
        change, own = None if a is None or b is None else b - a, value(name, totals[:, index, 1])
        differences[name] = Difference(a, b, change, span, noise, interval(own))
    return differences


def _warnings(differences: dict[str, Difference]) -> list[str]:
    """A method can improve a headline by breaking the model."""
    worse = {
        "looping": (1, "more outputs loop"),
        "recall": (-1, "recall falls"),
        "amber_cover": (-1, "amber_cover falls"),
        "answered": (-1, "fewer rows have an answer"),
    }
    return [
        f"{text}, so a better headline may only mean that the model says less"
        for name, (sign, text) in worse.items()
        if (x := differences.get(name)) and not x.within_noise and sign * (x.change or 0) > 0
    ]


def paired(baseline: Answers, other: Answers) -> tuple[list[Answer], list[Answer]]:
    key = pairing(baseline, other)
    theirs = {key(row): row for row in other.rows if not row.failed}
    before = [row for row in baseline.rows if not row.failed and key(row) in theirs]
    if not before:
        raise InputError(f"{baseline.name} and {other.name} have no answered row in common")
    after = [theirs[key(row)] for row in before]
    for a, b in zip(before, after, strict=True):
        for field in ("question", "image_name", "gold"):
            ours, its = (_as_text(getattr(row, field)) for row in (a, b))
            if ours and its and ours != its:
                raise InputError(
                    f"the id {a.key[0]} is another request in {other.name}: it has {its!r:.60} "
                    f"where {baseline.name} has {ours!r:.60}"
                )
    return before, after


def pairing(*runs: Answers) -> Callable[[Answer], Any]:
    """By id; or by image, where a file has no ids and each row has an image of its own."""
    numbered = all(run.rows[0].first(*ROLES["id"]) is not None for run in runs)
    distinct = all(len({row.image_name for row in x.rows} - {None}) == len(x.rows) for x in runs)
    if distinct and not numbered:
        return lambda row: row.image_name
    return lambda row: (normalize_id(row.key[0]), row.key[1])


def _as_text(value: Any) -> str:
    return "" if value is None else str(value).strip().removesuffix(".0")
