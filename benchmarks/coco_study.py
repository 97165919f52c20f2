"""What the two pages of results share: one model's runs on COCO, and tables of them.

COCO is a folder with `images`, `describe.jsonl`, `pope_SPLIT.json` for the three splits,
`instances.json`, `chair_objects.json` and `synonyms.txt`. Settings are tuned on its even rows, and
reported on its odd ones.
"""

import argparse
import functools
import json
import os
import runpy
import string
import time
from pathlib import Path

import jax
import numpy as np

import lead_jax
from lead_jax.analysis import steering
from lead_jax.inputs.rows import request_of
from lead_jax.runs.showing import markdown
from lead_jax.study import wording

HERE = Path(__file__).parent
CAPTIONS = {"greedy": True, "max_new_tokens": 160, "max_image_tokens": 64}
POPE = {**CAPTIONS, "max_new_tokens": 2, "benchmark": "pope"}
BEST_AT_CAPTIONS, BEST_AT_POPE = ["verified", "grounded", "pai"], ["flexac", "grounded", "pai"]
FLEXAC_PAIRS = 64
WITH_INTERVAL = {"chair_s", "chair_i", "chair_i_once", "recall", "f1", "accuracy", "perplexity"}
_COMPILING: list[float] = []


@jax.monitoring.register_event_duration_secs_listener
def _note_compiling(event: str, seconds: float, **_: object) -> None:
    if event.endswith("backend_compile_duration"):
        _COMPILING.append(seconds)


class Study:
    """Each run is a folder in `out`, so the same command resumes."""

    def __init__(self, model: str, coco: Path, out: Path) -> None:
        self.name, self.coco, self.out = model, coco.absolute(), out / Path(model).name
        self.labels = {
            "annotations": coco / "chair_objects.json",
            "synonyms": coco / "synonyms.txt",
        }
        described = [
            {**row, "image": str(self.coco / row["image"])} for row in self._read("describe.jsonl")
        ]
        self.tuning, self.captions = described[::2], described[1::2]
        self.out.mkdir(parents=True, exist_ok=True)

    @functools.cached_property
    def model(self) -> lead_jax.Model:
        return lead_jax.load(self.name, dtype="float32")

    def asked(self, question: str) -> list[dict]:
        return [{**row, "question": question} for row in self.captions]

    def questions(self, split: str) -> list[dict]:
        held_out = {Path(row["image"]).name: row["image"] for row in self.captions}
        return [
            {"id": x["question_id"], "question": x["text"], "label": x["label"]}
            | {"image": held_out[x["image"]]}
            for x in self._read(f"pope_{split}.json")
            if x["image"] in held_out
        ]

    def options(self, method: str) -> dict:
        settings = {"vectors": str(self._vectors())} if "flexac" in method else {}
        return {"method": method, "settings": settings}

    def run(self, part: str, method: str, rows: list, options: dict) -> os.PathLike:
        """The seconds that it first took, and that XLA compiled, are kept under its name."""
        out, model, started = self.out / f"{part}.{method}", self.model, time.perf_counter()
        _COMPILING.clear()
        run = lead_jax.run(rows, model, out=out, **self.options(method), **options)
        seconds = {"seconds": time.perf_counter() - started, "compiling": sum(_COMPILING)}
        self.kept(out.name, lambda: seconds)
        return run

    def compared(self, part: str, methods: list[str], rows: list, options: dict, **scoring) -> dict:
        """Each method against `plain`, as `compare --json` has it."""
        runs = [self.run(part, method, rows, options) for method in ("plain", *methods)]
        found = lead_jax.compare(*runs, **scoring).metrics["comparisons"]
        return dict(zip(methods, found, strict=True))

    def kept(self, name: str, measure=None) -> dict:
        """What `measure()` gave, the first time."""
        if not (path := self.out / f"{name}.json").exists():
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def _read(self, name: str) -> list[dict]:
        return [*map(json.loads, (self.coco / name).read_text().splitlines())]

    def _vectors(self) -> Path:
        if not (path := self.out / "flexac.npy").exists():
            pairs = runpy.run_path(str(HERE.parent / "examples/coco_pairs.py"))["pairs"]
            coco = json.loads((self.coco / "instances.json").read_bytes())
            allowed = {row["image"]: row["question"] for row in self.tuning}
            requests = [
                request_of({**pair, "question": allowed[pair["image"]]})
                for pair in pairs(coco, self.coco / "images")
                if pair["image"] in allowed
            ]
            np.save(path, steering.calibrate(self.model, requests[:FLEXAC_PAIRS], **CAPTIONS))
        return path


def table(compared: dict, metrics: tuple[str, ...], controls: bool = False) -> str:
    """A row for `plain` and for each method; with `controls`, one for its control too."""
    first = next(iter(compared.values()))["metrics"]
    rows = [["method", *map(wording.heading, metrics)]]
    rows.append(["plain", *(wording.figure(x, first[x]["baseline"]) for x in metrics)])
    for name, found in compared.items():
        rows.append([name, *(cell(x, found["metrics"][x], "value") for x in metrics)])
        if controls and (control := found["control"]):
            own = control["metrics"]
            cells = (cell(x, own[x], "baseline") if x in own else "" for x in metrics)
            rows.append([f"↳ plain {control['description']}", *cells])
    return markdown(rows)


def cell(metric: str, difference: dict, side: str) -> str:
    text = wording.figure(metric, difference[side])
    if metric in WITH_INTERVAL and difference["interval"]:
        low, high = (wording.figure(metric, end, "+") for end in difference["interval"])
        text += f" ({low}, {high})" + " †" * (not difference["within_noise"])
    return text


def arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, epilog=__doc__)
    parser.add_argument("coco", type=Path, metavar="COCO")
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    return parser.parse_args()


def write_page(name: str, **fields: object) -> None:
    template = string.Template((HERE / f"{name}.template.md").read_text(encoding="utf-8"))
    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}"
    page = template.substitute(fields, device=device)
    (HERE.parent / f"docs/{name}.md").write_text(page, encoding="utf-8")
