"""Scores and comparisons as lines and tables of text."""

import statistics
from collections.abc import Mapping, Sequence

from lead_jax.evaluation.comparing import Comparison, Difference
from lead_jax.evaluation.marks import CUT_OFF, NO_ANSWER
from lead_jax.evaluation.scoring import Score
from lead_jax.runs.folder import named
from lead_jax.runs.showing import Part, Rows

_NOT_SHARES = {"words", "tokens", "thinking_words", "perplexity", "rating"}
_NOT_SHARES |= {"distinct_words", "grammar", "fluency", "naturalness"}


def figure(metric: str, value: float | None, sign: str = "") -> str:
    """Shares are shown in percent."""
    if value is None:
        return "-"
    return f"{value:{sign}.2f}" if metric in _NOT_SHARES else f"{100 * value:{sign}.1f}"


def heading(metric: str) -> str:
    return metric if metric in _NOT_SHARES else f"{metric} %"


def change(metric: str, difference: Difference) -> str:
    ends = ", ".join(figure(metric, end, "+") for end in difference.interval or ())
    return figure(metric, difference.change, "+") + (f" ({ends})" if ends else "")


def covered(score: Score) -> str:
    """The rows that the headline stands on, and how far those without a reading could move it."""
    if score.headline_range is None:
        return str(score.coverage)
    low, high = (figure(score.headline, end) for end in score.headline_range)
    kind = "unrated" if score.coverage.unrated else "unread"
    return f"{score.coverage}; the {kind} could make it {low} to {high}"


def of_score(score: Score) -> list[Part]:
    metrics, headline = score.metrics(), score.headline
    names = sorted(metrics, key=lambda name: name != headline)
    rows = [["metric", "value"], *([heading(x), figure(x, metrics[x])] for x in names)]
    parts: list[Part] = [f"no score {covered(score)}"]
    if metrics:
        parts = [
            f"{heading(headline)} {figure(headline, metrics[headline])} {covered(score)}",
            rows,
        ]
    if len(categories := score.by_category()) > 1:
        rows = [
            [x, f"{y['rows']:,}", figure(headline, y.get(headline))] for x, y in categories.items()
        ]
        parts.append([["category", "rows", heading(headline)], *rows])
    parts.append(f"{len(score.marks):,} rows: {_counted(score.counts)}")
    return parts + [f"note: {note}" for note in score.notes]


def of_comparison(comparison: Comparison) -> list[Part]:
    first, second, differences = comparison.baseline, comparison.other, comparison.differences
    tables = [_side_by_side(first.answers.name, second, differences)]
    if control := comparison.control:
        name = f"control: {first.answers.name} {control.description}"
        tables.append(_side_by_side(name, second, control.differences))

    paired, parted = len(second.marks), [at for at in comparison.partings if at is not None]
    noise = differences[second.headline].within_noise
    counts = zip((first, second), comparison.counts, strict=True)
    return [
        *tables,
        f"The difference in {second.headline} is {'within' if noise else 'beyond'} noise.",
        *(f"{score.answers.name} is scored {covered(score)}" for score in (first, second)),
        f"{paired:,} paired rows, resampled in {len({*first.groups}):,} groups",
        *(f"{score.answers.name}: {_counted(own)}" for score, own in counts),
        f"fixed {_listed(second, comparison.fixed)}, "
        f"damaged {_listed(second, comparison.damaged)}; McNemar's p = {comparison.mcnemar_p:.2g}",
        f"{paired - len(parted):,} answers are the same"
        + (
            f"; the others part at a median of token {statistics.median(parted):g}"
            if parted
            else ""
        ),
        *(f"note: {note}" for note in comparison.notes),
    ]


def _side_by_side(baseline: str, other: Score, differences: Mapping[str, Difference]) -> Rows:
    rows = [["metric", baseline, other.answers.name, "change (95% interval)", ""]]
    for name in sorted(differences, key=lambda name: name != other.headline):
        x = differences[name]
        figures = figure(name, x.baseline), figure(name, x.value), change(name, x)
        rows.append([heading(name), *figures, "within noise" if x.within_noise else "beyond noise"])
    return rows


def _counted(counts: Mapping[str, int]) -> str:
    shown = {name: count for name, count in counts.items() if name not in (NO_ANSWER, CUT_OFF)}
    shown["unread"] = counts[NO_ANSWER] + counts[CUT_OFF]
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in shown.items())


def _listed(score: Score, indices: Sequence[int]) -> str:
    ids = named(score.answers.rows[index].key for index in indices)
    return f"{len(indices):,}" + (f" (ids {ids})" if ids else "")
