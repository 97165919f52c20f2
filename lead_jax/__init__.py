"""Training-free decoding against hallucination in vision-language models.

Names are imported on first use, so the core loads JAX and nothing heavier.
"""

from pathlib import Path

lazy from lead_jax.core.block import Attention, Block
lazy from lead_jax.core.control import Bar, Controller, Span
lazy from lead_jax.core.errors import InputError
lazy from lead_jax.core.loop import decode, start_row
lazy from lead_jax.core.method import Adjusted, Method, Output, Prefill
lazy from lead_jax.core.needs import Needs, Turn
lazy from lead_jax.core.numerics import entropy, top_k
lazy from lead_jax.core.sampling import Sampling, sample
lazy from lead_jax.core.settings import number, static
lazy from lead_jax.core.spans import CheckedSpans
lazy from lead_jax.core.taps import Taps
lazy from lead_jax.core.thinking import Markers
lazy from lead_jax.core.unchecked import UncheckedRange
lazy from lead_jax.core.vocabulary import Vocabulary
lazy from lead_jax.engine.engine import Engine
lazy from lead_jax.engine.loading import load
lazy from lead_jax.engine.model import Model
lazy from lead_jax.engine.result import Result
lazy from lead_jax.engine.session import Session
lazy from lead_jax.inputs.request import Request
lazy from lead_jax.methods.auto import Auto
lazy from lead_jax.methods.chain import chain
lazy from lead_jax.methods.choices import Choices
lazy from lead_jax.methods.contrast import Contrast, overruling, without_images
lazy from lead_jax.methods.deco import DeCo
lazy from lead_jax.methods.dola import DoLa
lazy from lead_jax.methods.flexac import FlexAC
lazy from lead_jax.methods.grounded import Grounded
lazy from lead_jax.methods.icd import ICD
lazy from lead_jax.methods.lead import Lead
lazy from lead_jax.methods.m3id import M3ID
lazy from lead_jax.methods.memvr import MemVR
lazy from lead_jax.methods.mode_switch import ModeSwitch, init_mode, switch_mode
lazy from lead_jax.methods.pai import PAI
lazy from lead_jax.methods.plain import Plain
lazy from lead_jax.methods.sid import SID
lazy from lead_jax.methods.soft_thinking import SoftThinking
lazy from lead_jax.methods.vcd import VCD
lazy from lead_jax.methods.verified import Verified
lazy from lead_jax.methods.visual_entropy import VisualEntropy
lazy from lead_jax.models.vlm import ModelInputs, ModelOutput
lazy from lead_jax.runs.folder import Run
lazy from lead_jax.study.checking import Checks, check
lazy from lead_jax.study.reporting import Report, report
lazy from lead_jax.study.running import run
lazy from lead_jax.study.scoring import Comparisons, Scores, compare, score
lazy from lead_jax.study.sweeping import Sweep, sweep

__version__ = "0.9.0"

# In a clone, `models` and `checkpoints_convert` lie beside this package; installed, inside it.
if not Path(__file__).with_name("models").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

__all__ = [
    "ICD",
    "M3ID",
    "PAI",
    "SID",
    "VCD",
    "Adjusted",
    "Attention",
    "Auto",
    "Bar",
    "Block",
    "CheckedSpans",
    "Checks",
    "Choices",
    "Comparisons",
    "Contrast",
    "Controller",
    "DeCo",
    "DoLa",
    "Engine",
    "FlexAC",
    "Grounded",
    "InputError",
    "Lead",
    "Markers",
    "MemVR",
    "Method",
    "ModeSwitch",
    "Model",
    "ModelInputs",
    "ModelOutput",
    "Needs",
    "Output",
    "Plain",
    "Prefill",
    "Report",
    "Request",
    "Result",
    "Run",
    "Sampling",
    "Scores",
    "Session",
    "SoftThinking",
    "Span",
    "Sweep",
    "Taps",
    "Turn",
    "UncheckedRange",
    "Verified",
    "VisualEntropy",
    "Vocabulary",
    "chain",
    "check",
    "compare",
    "decode",
    "entropy",
    "init_mode",
    "load",
    "number",
    "overruling",
    "report",
    "run",
    "sample",
    "score",
    "start_row",
    "static",
    "sweep",
    "switch_mode",
    "top_k",
    "without_images",
]
