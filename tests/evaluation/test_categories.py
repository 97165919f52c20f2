import pytest
from commands import write_lines

import lead_jax


def count_rows_by_category(tmp_path, categories, **options):
    rows = [{"model_answer": "yes", "answer": "yes", "category": name} for name in categories]
    metrics = lead_jax.score(write_lines(tmp_path / "r.jsonl", rows), **options).metrics
    return {name: x["rows"] for name, x in metrics["by_category"].items()}


@pytest.mark.parametrize(
    "spelling",
    [
        " Café au lait ",
        "CAFÉ AU LAIT",
        "Cafe\u0301 au lait",
        "Café\xa0au  lait",
        "Ｃafé au lait\u200b",
    ],
)
def test_spellings_merge_under_the_most_frequent_one(tmp_path, spelling):
    categories = [spelling, "Café au lait", "Café au lait", "Cafe au lait", " "]
    assert count_rows_by_category(tmp_path, categories) == {"Café au lait": 3, "Cafe au lait": 1}


def test_split_listed_twice_counts_once(tmp_path):
    categories = ["Random, random", "random,popular"]
    counts = count_rows_by_category(tmp_path, categories, benchmark="pope")
    assert counts == {"random": 2, "popular": 1}
