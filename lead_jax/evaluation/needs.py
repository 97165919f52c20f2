"""Whether a data file has what its benchmark needs."""

from lead_jax.core.errors import InputError
from lead_jax.evaluation.answer import Answer, with_golds
from lead_jax.evaluation.benchmarks import Benchmark
from lead_jax.evaluation.gold_file import GoldFile
from lead_jax.evaluation.golds import choices_of
from lead_jax.runs.data import Data


def rows_that_suit(benchmark: Benchmark, data: Data, gold_file: GoldFile | None) -> list[Answer]:
    """The rows, as yet without replies. Refuses a file in which no row has a needed part."""
    rows, has_images = [], False
    for request in data.as_written():
        rows.append(Answer.of((str(request.id), 0), {**request.fields, "model_answer": ""}))
        has_images = has_images or bool(request.all_images)
    if gold_file:
        rows, _ = gold_file.join_results(rows, data.source.name)
    rows = with_golds(rows, benchmark, gold_file.mapping if gold_file else data.columns.mapping)

    def has(part: str) -> bool:
        if part == "image":
            return has_images
        if part == "options":
            return any(map(choices_of, rows))
        return any((row.gold if part == "answer" else row.first(part)) is not None for row in rows)

    for part in benchmark.needs:
        if not data.columns.ignores(part) and not has(part):
            what = f"gold {benchmark.gold_names}" if part == "answer" else f"`{part}`"
            raise InputError(
                f"{data.source.name} has no {what} in any row, and {benchmark.name} needs it; name "
                f"its column with --column {part}=NAME, or go without by --column {part}=none"
            )
    return rows
