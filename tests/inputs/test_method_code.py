"""Any edit that changes what a method computes must change its digest, and no other event may."""

import importlib
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import lead_jax
from lead_jax import InputError
from lead_jax.inputs.importing import import_method
from lead_jax.inputs.method_code import current_code

HELPERS = """
import functools
import jax.numpy as jnp

SCALE, UNUSED, LOG = 2.0, 1, []

def shift_output(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x) + 0.25
    return wrapper

@shift_output
def scale_logits(x):
    return jnp.tanh(x) * SCALE

def get_prefix():
    return "first"
"""
METHOD = """
import enum, functools, operator, typing
import jax, jax.numpy as jnp, numpy as np
from PIL import Image, ImageFilter
import lead_jax
import digest_helpers
lazy from digest_helpers import get_prefix
lazy import fractions

class Mode(enum.Enum):
    LOW, HIGH = range(2)

class Limits(typing.NamedTuple):
    top: int
    def get_top(self):
        return self.top + 11

class Slotted:
    __slots__ = ["size"]
    def __init__(self, size):
        self.size = size
    def __mul__(self, other):
        return other * 13

def add_one(x):
    return x + 1

def add_two(x):
    return x + 2

CLAMP = jnp.maximum
REDUCE = jnp.max
HOST = np.sqrt
BUILTIN = min
DTYPE = np.dtype("float16")
MODE = Mode.LOW
SELECT = operator.itemgetter(0)
MAPPED = jax.vmap(jnp.sin, in_axes=0)
INITIALIZE = jax.nn.initializers.constant(3.0)
CHOSEN = add_one
LOOKUP = {"a": 17}.get
VALUES = Limits(1), Slotted(19), fractions.Fraction(1, 3)
VALUES += ImageFilter.GaussianBlur(23), Image.new("RGB", (2, 2), "red")

class Mine(lead_jax.Contrast):
    def weight(self, logits, step):
        digest_helpers.LOG.append(step)
        return add_one, add_two, CHOSEN, CLAMP, REDUCE, DTYPE, MODE, MAPPED, INITIALIZE, VALUES

    def weaken(self, pixels, rng):
        return HOST(digest_helpers.scale_logits(pixels)), BUILTIN, SELECT, LOOKUP, fractions

    def weak_prompt(self, messages):
        import digest_local
        return get_prefix(), digest_local.SUFFIX
"""
SOURCES = {"digest_helpers": HELPERS, "digest_local": "SUFFIX = 'end'", "digest_method": METHOD}


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Return a function that writes the modules with one edit, and loads or reloads them."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_sources(old="", new="", names=tuple(SOURCES)):
        for name in names:
            (tmp_path / f"{name}.py").write_text(SOURCES[name].replace(old, new))
            importlib.invalidate_caches()
            module = importlib.reload(importlib.import_module(name))
        return module

    yield write_sources
    for name in SOURCES:
        sys.modules.pop(name, None)


def compute_digest(method):
    return current_code(lead_jax.chain(method))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("jnp.maximum", "jnp.minimum"),
        ("jnp.max\n", "jax.lax.max\n"),
        ("np.sqrt", "np.square"),
        ("= min", "= max"),
        ("float16", "float32"),
        ("Mode.LOW", "Mode.HIGH"),
        ("itemgetter(0)", "itemgetter(1)"),
        ("in_axes=0", "in_axes=1"),
        ("jnp.sin", "jnp.cos"),
        ("constant(3.0)", "constant(4.0)"),
        ("CHOSEN = add_one", "CHOSEN = add_two"),
        ("17", "18"),
        ("+ 11", "+ 12"),
        ("* 13", "* 14"),
        ("(23)", "(24)"),
        ('"red"', '"blue"'),
        ("(19)", "(20)"),
        ("(1, 3)", "(1, 4)"),
        ("jnp.tanh", "jnp.exp"),
        ("2.0, 1", "2.5, 1"),
        ("0.25", "0.5"),
        ("first", "second"),
        ("'end'", "'start'"),
    ],
)
def test_edit_changes_digest(write_modules, old, new):
    assert compute_digest(write_modules().Mine()) != compute_digest(write_modules(old, new).Mine())


@pytest.mark.parametrize(
    ("old", "new"), [("2.0, 1", "2.0, 5"), ("1, []", "1, [7]"), ("\nclass", "\n# Comment.\nclass")]
)
def test_irrelevant_edit_keeps_digest(write_modules, old, new):
    assert compute_digest(write_modules().Mine()) == compute_digest(write_modules(old, new).Mine())


def test_digest_is_stable_across_processes_and_calls(write_modules, tmp_path):
    module = write_modules()
    jax.eval_shape(module.MAPPED, jax.ShapeDtypeStruct((2,), "float32"))
    script = """import digest_method, lead_jax, lead_jax.inputs.method_code as method_code
print(method_code.current_code(lead_jax.chain(digest_method.Mine())), end="")"""
    actual = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert actual == compute_digest(module.Mine())


def test_functions_in_a_static_field_are_hashed():
    class Composed(lead_jax.Method):
        functions: tuple = lead_jax.static(default=())

    first, second = (Composed(functions=(x,)) for x in (lambda x: x + 1, lambda x: x + 2))
    assert compute_digest(first) != compute_digest(second)


def test_method_file_is_reloaded_after_an_edit_of_equal_size_and_mtime(tmp_path):
    path = tmp_path / "method.py"
    for strength in (1, 2):
        path.write_text(f"import lead_jax\nclass M(lead_jax.Method):\n    x: float = {strength}")
        os.utime(path, (0, 0))
        assert import_method(f"{path}:M").x == strength


@pytest.mark.slow  # it clears JAX's caches
def test_reloaded_helper_recompiles_and_blocks_resume(model, write_modules, tmp_path):
    helpers = write_modules(names=["digest_helpers"])

    class Scaled(lead_jax.Method):
        def adjust(self, state, vocab, logits):
            return state, lead_jax.Adjusted(helpers.scale_logits(logits))

    options = {"method": Scaled(), "max_new_tokens": 1, "batch_size": 1}
    lead_jax.run(["Why?"], model, out=tmp_path / "run", **options)
    write_modules("jnp.tanh(x)", "jnp.zeros_like(x)", names=["digest_helpers"])
    with pytest.raises(InputError, match="method_code"):
        lead_jax.run(["Why?"], model, out=tmp_path / "run", **options)
    entropy = model.ask("Why?", method=Scaled(), max_new_tokens=1).trace["entropy"][0]
    assert entropy == pytest.approx(np.log(len(model.vocab.table)), abs=1e-4)
