import ast
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import lead_jax

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "claims",
    "methods",
    "models",
    "checkpoints_convert",
    "inputs",
    "engine",
    "runs",
    "evaluation",
    "analysis",
    "study",
    "cli",
]
LIGHT = ("jax", "jaxtyping", "numpy")
UPWARDS = [
    ("vocabulary.py", ["inputs", "tokenizer"]),  # for `Vocabulary.from_tokenizer`
    ("result.py", ["analysis", "page"]),  # for a notebook
    ("control.py", ["engine", "session"]),  # this and the next two are for annotations
    ("verified.py", ["engine", "session"]),
    ("verified.py", ["engine", "sequence"]),
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_one_way():
    for level, layer in enumerate(LAYERS):
        for path in [*ROOT.glob(f"{layer}/*.py"), *ROOT.glob(f"lead_jax/{layer}/*.py")]:
            for top, *rest in imported(path):
                if top == "lead_jax" and (path.name, rest[:2]) not in UPWARDS:
                    assert not {*rest[:1]} & {*LAYERS[level + 1 :]}, path
                if layer in ("core", "methods"):
                    assert top in {"lead_jax", *LIGHT, *sys.stdlib_module_names}, path
                if layer == "core":
                    assert top not in ("pathlib", "os", "io", "importlib", "json"), path


def test_the_core_loads_nothing_heavier_than_jax():
    code = "import sys, lead_jax as x; x.Lead, x.decode, x.chain; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "lead_jax.core.loop" in loaded.split()
    assert not {"flax", "transformers", "PIL", "torch"} & {*loaded.split()}


def test_every_public_name_resolves():
    assert [getattr(lead_jax, name).__name__ for name in lead_jax.__all__] == lead_jax.__all__


def test_every_annotation_evaluates():
    """Python leaves them unevaluated until something, such as `jax.jit`, reads a signature."""
    checked = 0
    for layer in LAYERS:
        for path in [*ROOT.glob(f"{layer}/[a-z]*.py"), *ROOT.glob(f"lead_jax/{layer}/[a-z]*.py")]:
            if "lmms" in path.name:  # importing the harness changes the environment
                continue
            module = importlib.import_module(f"lead_jax.{layer}.{path.stem}")
            for _, member in inspect.getmembers(module):
                if getattr(member, "__module__", None) == module.__name__:
                    methods = vars(member).values() if inspect.isclass(member) else ()
                    annotated = (x for x in (member, *methods) if getattr(x, "__annotate__", None))
                    checked += sum(len(inspect.get_annotations(x)) for x in annotated)
                    getattr(member, "__value__", None)
    assert checked > 1000


def test_the_baselines_need_only_public_names():
    for name in ("pai", "m3id", "icd", "deco"):
        names = imported(ROOT / f"lead_jax/methods/{name}.py")
        assert {x[-1] for x in names if x[0] == "lead_jax"} <= {*lead_jax.__all__}
