"""Profile defaults on method instances, and arrays from `--set`."""

import copy
import dataclasses

import jax
import numpy as np
import pytest

from lead_jax import PAI, Grounded, InputError, Lead, Method, chain
from lead_jax.core.settings import number, static
from lead_jax.inputs.method_text import parse_method

DEFAULTS = {"on_budget": "discrete", "pai.attention": 0.5}


class InheritedLead(Lead):
    pass


class OverriddenLead(Lead):
    on_budget: str = static(default="close")


class Steer(Method):
    vector: jax.Array = None
    scale: float = number(default=1)
    offset: jax.Array = dataclasses.field(default_factory=lambda: np.zeros(2))


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("lead", "discrete"),
        (Lead(), "discrete"),
        (Lead(window=3).replace(anchor_weight=0), "discrete"),
        (Lead.released(), "discrete"),
        (copy.deepcopy(Lead()), "discrete"),
        (chain(Grounded(), Lead()), "discrete"),
        (InheritedLead(), "discrete"),
        (Lead(on_budget="close"), "close"),
        (Lead(on_budget="close").replace(window=3), "close"),
        (Lead().replace(on_budget="close"), "close"),
        (Lead.released(on_budget="close"), "close"),
        (copy.deepcopy(Lead(on_budget="close")), "close"),
        (copy.copy(jax.tree.map(float, Lead(on_budget="close"))), "close"),
        (OverriddenLead(), "close"),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"window": "7"}])
def test_profile_default_applies_only_to_unset_field(method, expected, settings):
    assert parse_method(method, settings, DEFAULTS).methods[-1].on_budget == expected


@pytest.mark.parametrize(
    ("method", "expected"), [("pai", 0.5), (PAI(), 0.5), (PAI(attention=0.2), 0.2), ("grounded", 1)]
)
def test_qualified_default_applies_only_to_its_method(method, expected):
    assert parse_method(method, {}, DEFAULTS).methods[0].attention == expected


@pytest.mark.parametrize("name", ["vector", "scale", "offset"])
def test_setting_loads_npy_file(tmp_path, name):
    expected = np.float32([[1, 2], [3, 4]])
    np.save(tmp_path / "V.npy", expected)
    method = parse_method(Steer(), {name: str(tmp_path / "V.npy")}).methods[0]
    np.testing.assert_array_equal(getattr(method, name), expected)


def test_npy_file_is_converted_to_native_byte_order(tmp_path):
    np.save(tmp_path / "v.npy", np.array([1, 2], np.dtype(np.float32).newbyteorder()))
    method = parse_method(Steer(), {"vector": tmp_path / "v.npy"}).methods[0]
    np.testing.assert_array_equal(method.vector, np.float32([1, 2]), strict=True)


def test_builtin_scalar_setting_rejects_npy_file(tmp_path):
    np.save(tmp_path / "v.npy", np.ones(3))
    with pytest.raises(InputError, match="window must be a number"):
        parse_method("lead", {"window": tmp_path / "v.npy"})


@pytest.mark.parametrize(("text", "expected"), [("[1, 2.5]", [1, 2.5]), ("3", 3), ("none", None)])
def test_array_setting_parses_text(text, expected):
    np.testing.assert_equal(parse_method(Steer(), {"vector": text}).methods[0].vector, expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.array([{}]), "allow_pickle"), (np.array(["a"]), "dtype"), (None, "No such file")],
)
def test_setting_rejects_invalid_npy_file(tmp_path, array, message):
    if array is not None:
        np.save(tmp_path / "v.npy", array)
    with pytest.raises(InputError, match=f"vector must be .*{message}"):
        parse_method(Steer(), {"vector": tmp_path / "v.npy"})


@pytest.mark.parametrize("name", ["params", "module", "checkpoint", "processor", "is_tuned"])
def test_model_attribute_is_read_only(model, name):
    with pytest.raises(AttributeError, match="with_params"):
        setattr(model, name, None)


def test_vocabulary_is_read_only_once_in_use(model):
    model.release()  # builds the runners
    with pytest.raises(AttributeError, match="vocab is read-only"):
        model.vocab = None
