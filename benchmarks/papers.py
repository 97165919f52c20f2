"""Runs the papers' tables on their models, and prints their figures beside yours.

Other options go to `lead-jax run`, such as --limit, --image-root, --synonyms or --judge-url. The
same command resumes. A benchmark that cannot run is named, and the others go on.
"""

import argparse
import contextlib
import dataclasses
import io
import json
import sys
import tomllib
from pathlib import Path

from lead_jax.cli.groups import assignments
from lead_jax.cli.main import invoke
from lead_jax.cli.scoring_options import ScoringArguments
from lead_jax.evaluation.benchmarks import benchmarks, find_benchmark
from lead_jax.runs.showing import markdown
from lead_jax.study import wording

TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MODELS = [*dict.fromkeys(model for table in TABLES.values() for model in table["models"])]
NEEDS = {"chair": "--synonyms", "mmhal": "--judge-url", "bingo": "--judge-url"}


def arguments() -> tuple[argparse.Namespace, list[str], dict[str, str]]:
    """Ours, those for decoding, and those for scoring."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--benchmarks", nargs="+", type=str.lower, choices=benchmarks())
    parser.add_argument("--data", action="append", metavar="BENCHMARK=FILE")
    parser.add_argument("--local", action="append", metavar="MODEL_ID=FOLDER")
    parser.add_argument("--vectors", help="FlexAC's, for GRIT.")
    names = [x.name for x in dataclasses.fields(ScoringArguments) if x.default is None]
    flags = {
        name: f"--{name.replace('_', '-')}" for name in names if name not in ("benchmark", "column")
    }
    for flag in flags.values():
        parser.add_argument(flag)
    args, decoding = parser.parse_known_args()
    args.data, args.local = assignments("--data", args.data), assignments("--local", args.local)
    if unknown := (args.data.keys() - benchmarks()) | (args.local.keys() - {*MODELS}):
        parser.error(f"no table has {', '.join(sorted(unknown))}")
    if any(word.startswith("--coordinator") for word in decoding):
        parser.error("this runs on one host; give each host its own --models")
    return args, decoding, {y: vars(args)[x] for x, y in flags.items() if vars(args)[x]}


def scored(run: list[object], folder: Path, benchmark: str, scoring: dict[str, str]) -> dict:
    """What `lead-jax score --json` says of the run; nothing if it cannot be run or scored."""
    kind = find_benchmark(benchmark).scorer
    if kind in NEEDS and NEEDS[kind] not in scoring:
        print(f"left out: {folder} needs {NEEDS[kind]}", file=sys.stderr)
        return {}
    if kind != "chair":
        scoring = {x: y for x, y in scoring.items() if x not in ("--annotations", "--synonyms")}
    options = [word for pair in scoring.items() for word in pair]
    with contextlib.redirect_stdout(sys.stderr):
        status = invoke([*map(str, run), "--benchmark", benchmark, "--out", str(folder), *options])
    if status > 2:  # interrupted
        raise SystemExit(status)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if status == 2 or invoke(["score", str(folder), "--json", *options]):
            print(f"left out: {folder}", file=sys.stderr)
            return {}
    return json.loads(printed.getvalue())


def own_figure(score: dict, metric: str, category: str | None = None) -> str:
    if category:
        parts = {name.lower(): part for name, part in score.get("by_category", {}).items()}
        score = parts.get(category, {})
    return wording.figure(metric, score.get(metric))


def main() -> None:
    args, decoding, scoring = arguments()
    files, local, whole = args.data, args.local, True
    for table in map(TABLES.get, args.tables):
        columns = {i: column.split(":") for i, column in enumerate(table["columns"])}
        columns = {i: x for i, x in columns.items() if x[0] in (args.benchmarks or x[:1])}
        rows = [["model", "method", *(" ".join(x) for x in columns.values())]]
        for model, methods in table["models"].items():
            if not columns or model not in args.models:
                continue
            for method, published in methods.items():
                run = ["--model", local.get(model, model), "--profile", model, "--method", method]
                if method == "flexac" and args.vectors:
                    run += ["--set", f"vectors={args.vectors}"]
                if table["recipe"] == "lead-paper":
                    run += ["--max-new-tokens", 25_600]  # for the baselines too
                run += ["--recipe", table["recipe"], *decoding]
                folder = args.out / table["recipe"] / model / method
                scores = {
                    x: scored(["run", *[files.get(x)] * (x in files), *run], folder / x, x, scoring)
                    for x in dict.fromkeys(column[0] for column in columns.values())
                }
                whole &= all(scores.values())
                cells = (
                    f"{own_figure(scores[name], *what)} ({published[i]})"
                    for i, (name, *what) in columns.items()
                )
                rows.append([model, method, *cells])
        if rows[1:]:
            print(f"{table['source']}: yours, and the paper's in brackets")
            print(f"\n{markdown(rows)}\n")
    raise SystemExit(0 if whole else 1)


if __name__ == "__main__":
    main()
