"""Every snippet of the docs runs, in the order of its page, with a tiny model for the named one."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import jax.numpy as jnp
import pytest
from commands import SYNONYMS, lead_jax_command, write_lines
from tiny import picture

import lead_jax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODELS = r"\bMODEL\b|HuggingFaceTB/SmolVLM-256M-Instruct|Fancy-MLLM/R1-Onevision-7B-RL"
ROWS = range(8)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The files that the snippets name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lead_jax.methods.chain.Chain.default_new_tokens", 16)
    for name in ("desk", "a", *ROWS):
        picture(56, 56).save(f"{name}.jpg")
    rows = [{"id": n, "image": f"{n}.jpg", "question": f"Why {n}?"} for n in ROWS]
    write_lines(Path("captions.jsonl"), rows)
    write_lines(Path("questions.jsonl"), [{**row, "answer": "A"} for row in rows[:2]])
    write_lines(Path("pairs.jsonl"), [{**rows[0], "grounded": "A dog", "hallucinated": "A cat"}])
    Path("objects.json").write_text(json.dumps({n: ["dog"] for n in ROWS}))
    Path("synonyms.txt").write_text(SYNONYMS)
    Path("spans.csv").write_text("id,start,end\n" + "".join(f"{n},0,1\n" for n in ROWS))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, desk, model):
    table, folder = model.vocab.table, str(model.checkpoint.source.folder)
    names = {
        "lead_jax": lead_jax,
        "model": model,
        "tokenizer": model.checkpoint.tokenizer,
        "embedding_table": table,
        "logits": table @ table[0],
        "forward": lambda embeddings, cache: (embeddings @ table.T, cache),
        "cache": jnp.zeros(()),
    }
    if page.name == "formats.md":
        shutil.copytree(ROOT / "tests/data/run-v1", "runs/lead")
    for language, text in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        text = re.sub(MODELS, folder, text)
        assert language in ("python", "sh", "text")
        if language == "text":
            continue
        if language == "python":
            exec(text, names)
            continue
        for line in filter(None, text.replace("\\\n", "").splitlines()):
            program, *words = shlex.split(line, comments=True)
            if program == "lead-jax":
                lead_jax_command(*words, *["--dtype", "float32"] * ("--model" in words))
            else:  # these install the project and run these tests
                assert program in ("make", "pip")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_the_reference_is_that_of_the_docstrings():
    names = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert names["page"]() == names["PAGE"].read_text(encoding="utf-8")
