"""From answers to a score."""

import collections
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lead_jax.core.errors import InputError
from lead_jax.core.verification_flags import describe_flagged_answers, read_flags
from lead_jax.evaluation import accuracy, amber, groups, rubrics
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.benchmarks import Benchmark, find_benchmark
from lead_jax.evaluation.categories import group_by_category
from lead_jax.evaluation.chair import Chair
from lead_jax.evaluation.coverage import Coverage
from lead_jax.evaluation.gold_file import GoldFile
from lead_jax.evaluation.golds import other_gold_notes
from lead_jax.evaluation.judge import Judge
from lead_jax.evaluation.marks import VERDICTS, Mark, Ratios
from lead_jax.evaluation.needs import rows_that_suit
from lead_jax.evaluation.perplexity import surprise
from lead_jax.runs.data import Data
from lead_jax.runs.summary import is_looping

_NO_SYNONYMS = (
    "CHAIR needs --annotations PATH and --synonyms FILE (data/synonyms.txt of "
    "github.com/LisaAnne/Hallucination, which has no licence and so is not shipped)"
)
_NO_JUDGE = "ratings need a judge: give --judge-url URL --judge-model NAME"
_WORD = re.compile(r"\w+")
_HEADLINES = (
    "pair_accuracy",
    "triplet_accuracy",
    "f1",
    "accuracy",
    "chair_s",
    "amber_hal",
    "rating",
    "words",
)
_LABEL_FILES = ("annotations", "synonyms")


@dataclasses.dataclass(frozen=True)
class Score:
    answers: Answers
    benchmark: Benchmark
    marks: Sequence[Mark]
    sums: Mapping[str, np.ndarray]  # by metric, [rows, 2]: each row's numerator and denominator
    groups: Sequence[str]  # what each row is resampled with
    notes: Sequence[str]

    @property
    def headline(self) -> str:
        return next((name for name in _HEADLINES if name in self.sums), "words")

    @property
    def counts(self) -> dict[str, int]:
        counted = collections.Counter(mark.verdict for mark in self.marks)
        return dict.fromkeys(VERDICTS, 0) | counted

    @functools.cached_property
    def coverage(self) -> Coverage:
        # Not every row that F1 stands on adds to its denominator.
        sums = self.sums.get("accuracy" if self.headline == "f1" else self.headline)
        size = groups.SIZES.get(self.headline.removesuffix("_accuracy"), 1)
        scored = 0 if sums is None else size * int(np.count_nonzero(sums[:, 1]))
        return Coverage.of(self.answers, self.marks, scored)

    @functools.cached_property
    def headline_range(self) -> tuple[float, float] | None:
        """The least and the most that the headline could be, had every unread row been read."""
        if not any(mark.extremes for mark in self.marks):
            return None
        ends = []
        for side in (0, 1):
            marks = [mark.extremes[side] if mark.extremes else mark for mark in self.marks]
            ratios = _ratios(self.answers.rows, marks, self.groups, self.benchmark)
            ends.append(float(value(self.headline, summed(ratios, self.headline).sum(axis=0))))
        return (min(ends), max(ends)) if np.isfinite(ends).all() else None

    def metrics(self) -> dict[str, float | None]:
        return _metrics({name: x.sum(axis=0) for name, x in self.sums.items()})

    def by_category(self) -> dict[str, dict[str, Any]]:
        categories = [self.benchmark.categories(row) for row in self.answers.rows]
        # A row that counts several times in the whole counts once in each of its categories.
        shares = 1 / np.array([len(names) or 1 for names in categories])
        return {
            name: {
                "rows": len(own),
                **_metrics({x: shares[own] @ y[own] for x, y in self.sums.items()}),
            }
            for name, own in sorted(group_by_category(categories).items())
        }

    def covers(self) -> dict[str, Any]:
        """What stands beside the headline, as JSON data."""
        return {**self.coverage._asdict(), "headline_range": self.headline_range}

    def to_dict(self) -> dict[str, Any]:
        return {
            "benchmark": self.benchmark.name,
            "rows": len(self.marks),
            "headline": self.headline,
            "coverage": self.covers(),
            **self.metrics(),
            "counts": self.counts,
            "by_category": self.by_category(),
            "notes": [*self.notes],
        }


def value(metric: str, sums: np.ndarray) -> np.ndarray:
    """From sums [..., 2]. NaN where no row counts."""
    ratio = sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)
    return np.exp(ratio) if metric == "perplexity" else ratio


@dataclasses.dataclass(frozen=True)
class Scorer:
    """How to score. The benchmark and CHAIR's files default to those that the run was made with."""

    benchmark: str | None = None
    annotations: Path | None = None  # for CHAIR
    synonyms: Path | None = None
    judge: Judge | None = None
    judge_prompt: str | None = None
    rate_text: bool = False  # grammar, fluency and naturalness, by the judge
    perplexity: bool = False
    image_root: Path | None = None

    def __post_init__(self) -> None:
        if self.judge_prompt is not None:
            rubrics.check_prompt(self.judge_prompt)

    @functools.cached_property
    def chair(self) -> Chair:
        if self.synonyms is None or self._lost_file:
            raise InputError(self._lost_file or _NO_SYNONYMS)
        return Chair(self.synonyms, self.annotations)

    @property
    def _lost_file(self) -> str | None:
        paths = {name: getattr(self, name) for name in _LABEL_FILES}
        lost = (
            f"{x} is not there; give --{name}" for name, x in paths.items() if x and not x.exists()
        )
        return next(lost, None)

    def for_run(self, answers: Answers) -> Scorer:
        """With what the run recorded, where this names nothing."""
        recorded = {name: answers.info.get(name) for name in _LABEL_FILES}
        files: Any = {
            name: Path(x) for name, x in recorded.items() if x and not getattr(self, name)
        }
        return dataclasses.replace(self, **files) if files else self

    def lacks(self, benchmark: str | None) -> str | None:
        """What is missing to score it."""
        kind = find_benchmark(benchmark).scorer
        if kind == "chair" and (self._lost_file or not self.synonyms):
            return self._lost_file or _NO_SYNONYMS
        return _NO_JUDGE if (kind in rubrics.RUBRICS or self.rate_text) and not self.judge else None

    def benchmark_of(self, answers: Answers | None = None) -> Benchmark:
        info = answers.info if answers else {}
        implied = any(getattr(self, name) or info.get(name) for name in _LABEL_FILES)
        return find_benchmark(
            self.benchmark or info.get("benchmark") or ("chair" if implied else None)
        )

    def check(self, data: Data, is_scored: bool, gold_file: GoldFile | None = None) -> None:
        """Raises what scoring a run on this data would, before anything is decoded."""
        benchmark = self.benchmark_of()
        self._check_prompt_is_used(benchmark)
        rows = rows_that_suit(benchmark, data, gold_file) if is_scored else []
        if benchmark.scorer == "chair" and (self.synonyms or self._lost_file):
            for row in rows:
                self.chair.truth(row)
        elif benchmark.scorer in ("accuracy", "yes-no"):
            captions, questions = amber.partition_rows(rows)
            if captions:
                amber.AmberScorer(gold_file.path if gold_file else None).validate_rows(captions)
            accuracy.usable_golds(questions, benchmark)
            groups.group_names(rows, benchmark.grouping)

    def score(self, answers: Answers, *, needs_gold: bool = True) -> Score:
        benchmark = self.benchmark_of(answers)
        answers, scorer = answers.with_golds_of(benchmark), self.for_run(answers)
        needs_gold &= not (self.perplexity or self.rate_text)
        rows, (marks, notes) = answers.rows, scorer._marks(answers, benchmark, needs_gold)
        names = groups.group_names(rows, benchmark.grouping)
        ratios = _ratios(rows, marks, names, benchmark)

        if grouping := benchmark.grouping:
            whole = sum(f"{grouping}_accuracy" in own for own in ratios)
            if apart := len(rows) - whole * groups.SIZES[grouping]:
                notes.append(f"{apart:,} rows are in no whole {grouping}")
        if any("accuracy" in own for own in ratios):
            _add(ratios, groups.over_samples(rows, marks))
        _add(ratios, {i: self._text_ratios(row) for i, row in enumerate(rows) if not row.failed})
        if self.rate_text:
            notes += self._add_text_ratings(rows, ratios)

        notes += describe_flagged_answers(row.fields.get("counts") for row in rows)

        metrics = dict.fromkeys(name for own in ratios for name in own)
        sums = {name: summed(ratios, name) for name in metrics}
        return Score(answers, benchmark, marks, sums, names, [*answers.notes, *notes])

    def _marks(
        self, answers: Answers, benchmark: Benchmark, needs_gold: bool
    ) -> tuple[list[Mark], list[str]]:
        """With notes."""
        rows = answers.rows
        self._check_prompt_is_used(benchmark)
        if benchmark.scorer == "chair":
            return [*map(self.chair.mark, rows)], self.chair.notes(rows)
        captions, questions = amber.partition_rows(rows)
        if needs_gold and not captions and all(row.gold is None for row in rows):
            raise InputError(
                f"{answers.name} has no gold {benchmark.gold_names}; name it with --column "
                "answer=NAME, give their file with --golds FILE, or for captions use --benchmark "
                "chair"
            )
        if benchmark.scorer not in rubrics.RUBRICS:
            marks, notes = accuracy.graded_marks(questions, benchmark, self.judge)
            if captions:
                marks = amber.AmberScorer(answers.gold_path).merge_marks(rows, marks)
                notes += amber.build_notes(len(captions), len(questions))
            return marks, notes + other_gold_notes(answers, benchmark)
        return rubrics.judged_marks(
            answers, self._judge(), benchmark.scorer, self.judge_prompt, self.image_root
        )

    def _check_prompt_is_used(self, benchmark: Benchmark) -> None:
        if self.judge_prompt is not None and benchmark.scorer not in rubrics.RUBRICS:
            raise InputError("--judge-prompt is for the ratings of --benchmark mmhal or bingo")

    def _judge(self) -> Judge:
        if self.judge is None:
            raise InputError(_NO_JUDGE)
        return self.judge

    def _text_ratios(self, row: Answer) -> Ratios:
        """A model that loops, repeats itself or falls silent can score well. These show it."""
        words = row.text.lower().split()
        ratios: Ratios = {"looping": (is_looping(row.text), 1), "words": (len(words), 1)}
        ratios["distinct_words"] = len({*_WORD.findall(" ".join({*words}))}), 1
        if row.tokens is not None:
            ratios["tokens"] = len(row.tokens), 1
        if row.thinking is not None:
            ratios["thinking_words"] = len(row.thinking.split()), 1
        ratios |= {name: (flag, 1) for name, flag in read_flags(row.fields.get("counts")).items()}
        return ratios | ({"perplexity": surprise(row.text)} if self.perplexity else {})

    def _add_text_ratings(self, rows: Sequence[Answer], ratios: list[Ratios]) -> list[str]:
        chosen = [i for i, row in enumerate(rows) if row.text.strip()]
        found = rubrics.text_ratings([rows[i] for i in chosen], self._judge())
        for index, own in zip(chosen, found, strict=True):
            ratios[index] |= {} if isinstance(own, str) else {x: (n, 1) for x, n in own.items()}
        missed = collections.Counter(own for own in found if isinstance(own, str))
        return [f"{count:,} ratings of the text were {why}" for why, count in missed.items()]


def _ratios(
    rows: Sequence[Answer], marks: Sequence[Mark], names: Sequence[str], benchmark: Benchmark
) -> list[Ratios]:
    """What the marks add to each metric, their pairs' and triplets' included."""
    ratios = [{**mark.ratios} for mark in marks]
    if benchmark.grouping:
        _add(ratios, groups.all_right(rows, [x.verdict for x in marks], names, benchmark.grouping))
    for row, own in zip(rows, ratios, strict=True) if benchmark.splits else ():
        if (times := len(benchmark.categories(row))) > 1:
            own |= {name: (times * x, times * y) for name, (x, y) in own.items()}
    return ratios


def _add(ratios: list[Ratios], more: Mapping[int, Ratios]) -> None:
    for index, own in more.items():
        ratios[index] |= own


def summed(ratios: Sequence[Ratios], metric: str) -> np.ndarray:
    return np.array([own.get(metric, (0, 0)) for own in ratios], float)


def _metrics(totals: Mapping[str, np.ndarray]) -> dict[str, float | None]:
    values = {name: value(name, total) for name, total in totals.items()}
    return {name: float(x) if np.isfinite(x) else None for name, x in values.items()}
