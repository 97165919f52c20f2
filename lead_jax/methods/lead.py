"""Latent Entropy-Aware Decoding (arXiv 2603.13366), and two presets of the same machine."""

import functools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lead_jax.core import thinking
from lead_jax.core.errors import InputError
from lead_jax.core.method import DEFAULT_NEW_TOKENS, RAMP_NEW_TOKENS, Method, Output, Prefill
from lead_jax.core.numerics import any_row, entropy, softmax_terms
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.vocabulary import Vocabulary, is_among
from lead_jax.methods.mode_switch import ModeState, ModeSwitch, init_mode, switch_mode

_LATEX_COMMANDS = """
    frac sqrt sum prod int lim log ln exp sin cos tan cdot times div pm le ge leq geq neq approx
    infty in angle triangle circ pi alpha beta gamma theta lambda left right text boxed overline
"""
MATHS_TOKENS = (
    *string.digits,
    *string.ascii_letters,
    *"+-*/^_=<>%!|()[]{}$\\",
    *(f"\\{command}" for command in _LATEX_COMMANDS.split()),
)


class LeadState(NamedTuple):
    mode: ModeState
    thinking: thinking.ThinkingState
    step: Array
    max_new_tokens: Array  # where the ramp reaches 0
    has_image: Array


class LeadInfo(NamedTuple):
    latent: Array
    reference_entropy: Array
    switched: Array
    anchored: Array
    forced: Array
    thinking: Array


class Lead(ModeSwitch, Method):
    """Feeds a mixture of embeddings while the model is uncertain, and tokens while it is sure.

    The mixture is s = p E.
    A step that enters latent mode feeds (1 - λ) s + λ a, with a the visual anchor. Once the
    thinking has closed, every step is discrete. `ModeSwitch` lists the rules for switching.

    Attributes:
        anchor_weight: λ.
        anchor: the mean of the `image_markers`, the `image_pad` alone, or the first token of the
            `think` marker. A request without an image gets neither of the first two.
        normalize: `l2` scales p to unit length before mixing.
        on_budget: when the budget is spent, `close` the thinking or only stay `discrete`.
        closing_text: what is forced to close it.
        first_blend: the weight of the token spelled backslash-n in step 0's input.
        exit_blend: if above 0, the step that leaves latent mode feeds the mixture, blended at
            this weight with the first token of the closing marker.
        ramp: scale `anchor_weight` and `exit_blend` by 1 - step / max_new_tokens.
        discrete_tokens: tokens that are fed as they are even in latent mode, as ids or as texts
            that stand for all the tokens in their encodings.
    """

    anchor_weight: Number = number(default=0.4, high=1)
    anchor: str = static(default="image_markers", choices=("image_markers", "image_pad", "think"))
    normalize: str | None = static(default=None, choices=(None, "l2"))
    on_budget: str = static(default="close", choices=("close", "discrete"))
    closing_text: str = static(default="\n</think>\n\n")
    first_blend: Number = number(default=0, high=1)
    exit_blend: Number = number(default=0, high=1)
    ramp: bool = static(default=False, choices=(False, True))
    discrete_tokens: Sequence[int | str] = static(default=())

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["discrete_tokens"] = tuple(self.discrete_tokens)

    @classmethod
    def swireasoning(cls, **changes: Any) -> Self:
        """SwiReasoning, the method that the LEAD authors' code extends."""
        return cls(
            window=512,
            max_switches=None,
            count="exits",
            anchor="think",
            anchor_weight=0,
            first_blend=0.1,
            exit_blend=0.3,
            ramp=True,
            closing_text="</think>",
        ).replace(**changes)

    @classmethod
    def released(cls, **changes: Any) -> Self:
        """What the LEAD authors' code does, which is not what their paper describes."""
        return cls.swireasoning(
            window=256,
            max_switches=5,
            enter_above=1.0,
            leave_below=0.2,
            anchor="image_pad",
            anchor_weight=0.4,
            discrete_tokens=MATHS_TOKENS,
        ).replace(**changes)

    @property
    def default_new_tokens(self) -> int:
        return RAMP_NEW_TOKENS if self.ramp else DEFAULT_NEW_TOKENS

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> LeadState:
        if self.anchor != "think" and not vocab.image_markers:
            if isinstance(prefill.has_image, jax.core.Tracer):  # known only when it runs
                jax.debug.callback(_refuse_an_image, prefill.has_image)
            else:
                _refuse_an_image(prefill.has_image)
        return LeadState(
            mode=init_mode(),
            thinking=thinking.init(prefill.thinking),
            step=jnp.int32(0),
            max_new_tokens=jnp.asarray(prefill.max_new_tokens, jnp.int32),
            has_image=jnp.asarray(prefill.has_image, bool),
        )

    def step(
        self, state: LeadState, vocab: Vocabulary, logits: Logits, token: Token
    ) -> tuple[LeadState, Output]:
        logits, closing = vocab.mask(logits), vocab.closing_tokens(self.closing_text)
        section, token, forced = thinking.step(state.thinking, vocab.automaton, closing, token)
        phase = thinking.phase(section, vocab.automaton)
        acts = self._acts(thinking.phase(state.thinking, vocab.automaton), phase)

        mode = jax.tree.map(
            functools.partial(jnp.where, acts),
            switch_mode(self, state.mode, entropy(logits)),
            state.mode._replace(latent=jnp.bool(False)),
        )
        if self.on_budget == "close":
            section = thinking.cut(section, vocab.automaton, mode.spent & ~state.mode.spent)
        switched = (mode.latent != state.mode.latent) & state.mode.started & acts

        embedding, anchored = self._next_input(state, vocab, logits, token, mode.latent, switched)
        info = LeadInfo(
            mode.latent, mode.reference, switched, anchored, forced, phase == thinking.OPEN
        )
        state = state._replace(mode=mode, thinking=section, step=state.step + 1)
        return state, Output(token, embedding, info)

    def _acts(self, before: Array, after: Array) -> Array:
        """Whether a step may be latent, from the thinking's phase before and after its token."""
        return after != thinking.CLOSED

    def _next_input(
        self,
        state: LeadState,
        vocab: Vocabulary,
        logits: Logits,
        token: Token,
        latent: Array,
        switched: Array,
    ) -> tuple[Array, Array]:
        """The embedding to feed, and whether the anchor is in it."""
        ramp = jnp.maximum(1 - state.step / state.max_new_tokens, 0) if self.ramp else 1
        soft = latent & ~is_among(token, self._discrete_ids(vocab))
        enters = soft & switched & (state.has_image | (self.anchor == "think"))
        leaves = switched & ~latent & (self.exit_blend > 0)

        own, (peak, total) = vocab.embed(token), softmax_terms(logits)

        def mixture() -> Array:
            p = jnp.exp(logits - peak) / total
            return vocab.mix(p / jnp.linalg.norm(p) if self.normalize == "l2" else p)

        # The mixture reads the whole table, and few steps need it.
        mixed = jax.lax.cond(any_row(soft | leaves), mixture, lambda: own)
        for applies, weight, tokens in (
            (~state.mode.started, self.first_blend, vocab.encode("\\n")),
            (enters, self.anchor_weight * ramp, self._anchor_ids(vocab)),
            (leaves, self.exit_blend * ramp, vocab.encode(vocab.markers.closing[0])[:1]),
        ):
            if tokens:
                weight = jnp.where(applies, weight, 0)
                mixed = (1 - weight) * mixed + weight * vocab.embed(tokens).mean(axis=0)
        return jnp.where(soft | leaves, mixed, own), enters & (self.anchor_weight > 0)

    def _anchor_ids(self, vocab: Vocabulary) -> Sequence[int]:
        if self.anchor == "think":
            return vocab.encode(vocab.markers.opening)[:1]
        if self.anchor == "image_pad":
            return vocab.image_markers[len(vocab.image_markers) // 2 :][:1]
        return vocab.image_markers

    def _discrete_ids(self, vocab: Vocabulary) -> list[int]:
        spelled = (vocab.encode(x) if isinstance(x, str) else [x] for x in self.discrete_tokens)
        return sorted({token for tokens in spelled for token in tokens})


def _refuse_an_image(has_image: ArrayLike) -> None:
    if has_image:
        raise InputError(
            "LEAD's anchor needs the vocabulary's image_markers; "
            "without an image, pass Prefill(has_image=False)"
        )
