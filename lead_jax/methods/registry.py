"""Methods by name, and their settings as plain data."""

import hashlib
import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from lead_jax.core.method import Method
from lead_jax.core.settings import Settings
from lead_jax.methods.auto import Auto
from lead_jax.methods.chain import Chain
from lead_jax.methods.deco import DeCo
from lead_jax.methods.dola import DoLa
from lead_jax.methods.flexac import FlexAC
from lead_jax.methods.grounded import Grounded
from lead_jax.methods.icd import ICD
from lead_jax.methods.lead import Lead
from lead_jax.methods.m3id import M3ID
from lead_jax.methods.memvr import MemVR
from lead_jax.methods.pai import PAI
from lead_jax.methods.plain import Plain
from lead_jax.methods.sid import SID
from lead_jax.methods.soft_thinking import SoftThinking
from lead_jax.methods.vcd import VCD
from lead_jax.methods.verified import Verified
from lead_jax.methods.visual_entropy import VisualEntropy

METHODS: Mapping[str, Callable[[], Method]] = {
    "auto": Auto,
    "plain": Plain,
    "lead": Lead,
    "lead-released": Lead.released,
    "swireasoning": Lead.swireasoning,
    "visual-entropy": VisualEntropy,
    "vcd": VCD,
    "sid": SID,
    "dola": DoLa,
    "memvr": MemVR,
    "flexac": FlexAC,
    "soft-thinking": SoftThinking,
    "pai": PAI,
    "m3id": M3ID,
    "icd": ICD,
    "deco": DeCo,
    "grounded": Grounded,
    "verified": Verified,
}
PAPERS: Mapping[str, str] = {
    "auto": "arXiv 2603.13366, within the thinking",
    "lead": "arXiv 2603.13366",
    "lead-released": "arXiv 2603.13366, as its code runs it",
    "swireasoning": "arXiv 2510.05069",
    "visual-entropy": "arXiv 2603.27201",
    "vcd": "arXiv 2311.16922",
    "sid": "arXiv 2408.02032",
    "dola": "arXiv 2309.03883",
    "memvr": "arXiv 2410.03577",
    "flexac": "arXiv 2510.11190",
    "soft-thinking": "arXiv 2505.15778",
    "pai": "arXiv 2407.21771",
    "m3id": "arXiv 2403.14003",
    "icd": "arXiv 2403.18715",
    "deco": "arXiv 2410.11779",
    "grounded": "ours, after arXiv 2407.21771, 2311.16922 and 2410.02762",
    "verified": "ours, after arXiv 2601.22451",
}


def describe(settings: Settings) -> dict[str, Any]:
    """Every setting as plain JSON data, under `class.setting` for the methods of a chain."""
    described: dict[str, Any] = {}
    if isinstance(settings, Chain):
        for method in settings.methods:
            for name, value in describe(method).items():
                key = f"{type(method).__name__}.{name}"
                while key in described:  # a chain may hold one class twice
                    key += "_"
                described[key] = value
        return described
    for name, field in settings.fields().items():
        value = getattr(settings, name)
        is_none = isinstance(value, float) and value == field.metadata.get("rules", {}).get("none")
        described[name] = None if is_none else _plain(value)
    return described


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=repr)
    if callable(value):  # a run records a digest of its code
        return getattr(value, "__qualname__", type(value).__name__)
    if np.ndim(value) > 1:
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    is_finite = isinstance(value, float) and not math.isinf(value)
    return value if is_finite or isinstance(value, str | int | None) else str(value)
