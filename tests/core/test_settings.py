import json
import math

import pytest

from lead_jax import InputError, Lead, Plain, Sampling, VisualEntropy, chain
from lead_jax.inputs.method_text import parse_method
from lead_jax.methods.registry import METHODS, describe


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        ("LEAD", {"Anchor-Weight": "0"}, chain(Lead(anchor_weight=0))),
        ("lead", {"window": "inf", "normalize": "L2"}, chain(Lead(window=None, normalize="l2"))),
        ("lead", {"closing_text": "\\n</think>"}, chain(Lead(closing_text="\n</think>"))),
        ("lead", {"discrete_tokens": '[1, "x"]'}, chain(Lead(discrete_tokens=(1, "x")))),
        ("lead_released", {"ramp": "false"}, chain(Lead.released(ramp=False))),
        (
            "visual-entropy",
            {"visual-entropy.gamma": "none", "layer": "-2", "thinking_budget": "9"},
            chain(VisualEntropy(gamma=None, layer=-2), Plain(thinking_budget=9)),
        ),
    ],
)
def test_parsing(names, settings, expected):
    assert parse_method(names, settings) == expected


def test_typed_settings_win_over_defaults():
    defaults = {"on_budget": "discrete", "window": 3, "alpha": 1}
    assert parse_method("lead", {"window": "4"}, defaults) == chain(
        Lead(window=4, on_budget="discrete")
    )


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        ("leed", {}, "unknown method 'leed' .did you mean 'lead'"),
        ("lead+swireasoning", {}, r"lead\+swireasoning"),
        ("lead", {"windw": "1"}, "unknown setting 'windw'"),
        ("lead", {"plain.window": "1"}, "'plain'"),
        ("lead", {"window": "-1"}, "window must be a whole number of at least 0"),
        ("lead", {"window": "1.5"}, "window must be a whole number"),
        ("lead", {"window": "nan"}, "window must"),
        ("lead", {"anchor_weight": "0,4"}, "anchor_weight must be a number"),
        ("lead", {"anchor_weight": "2"}, "from 0 to 1"),
        ("lead", {"on_budget": "stop"}, "one of close, discrete"),
        ("visual-entropy", {"alpha": "inf"}, "alpha must"),
    ],
)
def test_mistakes_are_named(names, settings, message):
    with pytest.raises(InputError, match=message):
        parse_method(names, settings)


@pytest.mark.parametrize("name", METHODS)
def test_descriptions_are_json_that_parses_back(name):
    method = parse_method(name)
    described = json.loads(json.dumps(describe(method), allow_nan=False))
    typed = {
        key.split(".")[1]: json.dumps(value) if isinstance(value, list) else str(value)
        for key, value in described.items()
    }
    assert parse_method(name, typed) == method


def test_no_threshold_and_an_infinite_one_are_described_apart():
    assert describe(Lead())["threshold"] is None
    assert describe(Lead(threshold=math.inf))["threshold"] == "inf"
    assert describe(Sampling(top_k=None))["top_k"] is None
