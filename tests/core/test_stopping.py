"""Stop strings and choices in the loop, on random walks through the toy vocabulary."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toy import ID, PIECES, ROWS, VOCAB, forward

import lead_jax
from lead_jax import Choices, Lead, Plain, chain
from lead_jax.core import loop, thinking
from lead_jax.core.stopping import Stop, StopFilter
from lead_jax.engine.result import TextStream

HOT = lead_jax.Sampling(temperature=4, top_k=0, top_p=1)
STEPS = 60


def walks(method, node=thinking.UNOPENED, forward=forward, **options):
    """Each row's pieces, and whether it stopped."""

    def start(key):
        state = method.init(VOCAB, lead_jax.Prefill(thinking=node))
        return lead_jax.start_row(method, state, VOCAB, jnp.array([1]), key, STEPS, HOT, **options)

    rows = jax.vmap(start)(jax.random.split(jax.random.key(0), 100))
    rows, _, trace = jax.jit(
        lambda x: lead_jax.decode(forward, VOCAB, x, jnp.zeros((100, 6)), STEPS)
    )(rows)
    assert not (rows.status == loop.FAILED).any()
    tokens, valid = np.asarray(trace.token.T), np.asarray(trace.valid.T)
    found = [[PIECES[x] for x in own[kept]] for own, kept in zip(tokens, valid, strict=True)]
    return [*zip(found, (rows.status == loop.STOPPED).tolist(), strict=True)]


def truncate_at_stop(text, stops, prefix=""):
    """The reference: return the text before the first stop string in an answer, or None."""
    for end in range(1, len(text) + 1):
        reply = prefix + text[:end]
        if "</think>" in reply:
            answer = reply.partition("</think>")[2].lstrip()
        elif "<think>" in reply:
            continue
        else:
            answer = reply.lstrip()
            if end < len(text) and any(x.startswith(answer) for x in ("<think>", "</think>")):
                continue
        start = max(end - len(answer), 0)
        if indices := [text.index(x, start) for x in stops if x in text[start:end]]:
            return text[: min(indices)]
    return None


@pytest.mark.parametrize(
    ("stops", "prefix"),
    [
        (("ab", "\n"), ""),
        (("aab", "k>", "h\nb", "><s"), ""),
        (("a", "\n", "/t"), "<think>"),
    ],
)
def test_row_ends_at_token_that_completes_stop_string_in_answer(stops, prefix):
    node, truncated_count = VOCAB.markers.node_after(prefix), 0
    method = Plain(thinking_budget=9)
    for (whole, _), (pieces, stopped) in zip(
        walks(method, node), walks(method, node, stop=stops, thinking=node), strict=True
    ):
        texts = ("".join(whole[:n]) for n in range(len(whole) + 1))
        ends = [n for n, x in enumerate(texts) if is_stopped(x, stops, prefix)]
        assert pieces == whole[: min(ends, default=None)]
        assert stopped == (bool(ends) or pieces[-1] == "<eos>")
        truncated_count += bool(ends)
    assert truncated_count


def is_stopped(text, stops, prefix):
    """Whether the loop can know it: text that may still become a marker is not yet an answer."""
    answer = (prefix + text).lstrip()
    is_pending = any(marker.startswith(answer) for marker in ("<think>", "</think>"))
    return not is_pending and truncate_at_stop(text, stops, prefix) is not None


@pytest.mark.parametrize("prefix", ["", "<think>", "<think></think>", "b"])
@pytest.mark.parametrize("stops", [("aé", "éab"), ("\n\n",), ("<", "k>"), ("</a", " b", "think")])
def test_stream_ends_before_stop_string_in_answer(stops, prefix):
    rng, markers = np.random.default_rng(0), VOCAB.markers
    pieces = [*"abé\n\n <", "</", "<think>", "</think>", "think", ">"]
    for _ in range(300):
        text = "".join(rng.choice(pieces, rng.integers(1, 12)))
        stream = TextStream(
            bytes, StopFilter(stops, markers, markers.node_after(prefix), prefix == "b")
        )
        *chunks, last = np.split(np.uint8([*text.encode()]), np.sort(rng.integers(0, 20, 5)))
        actual = "".join(stream.add(x, is_last=False) for x in chunks) + stream.add(last, True)
        expected = truncate_at_stop(text, stops, prefix)
        assert actual == (text if expected is None else expected), text


def test_stop_strings_at_size_limit_are_matched():
    stops = ["".join(map(chr, range(40, 120))) + str(n) for n in range(3)]
    text = f"<think>{stops[0]}</think>A{stops[2]}B".encode()
    assert StopFilter(stops).add_bytes(text, True) == f"<think>{stops[0]}</think>A".encode()


def test_stop_string_skips_control_tokens(model):
    vocab, stop = model.vocab, Stop.start(["|", "ab"], model.vocab.markers, 0, False)
    found = []
    for token in model.checkpoint.tokenizer.encode("a<|im_start|>b"):
        stop = stop.after(token, vocab)
        found.append(bool(stop.is_found))
    assert found == [False, False, True]


@pytest.mark.parametrize("stop", [[""], [3], 3, ["a" * 300]])
def test_bad_stop_strings_are_refused(stop):
    with pytest.raises(lead_jax.InputError, match="stop"):
        lead_jax.start_row(Plain(), (), VOCAB, jnp.array([1]), jax.random.key(0), 1, stop=stop)


@pytest.mark.parametrize("method", [Plain(thinking_budget=9), Lead(window=2, max_switches=2)])
@pytest.mark.parametrize("node", [thinking.UNOPENED, thinking.OPEN])
def test_every_answer_is_a_choice(method, node):
    texts, answers = ("ab", "abc", "h"), set()
    for pieces, stopped in walks(chain(Choices(texts=texts), method), node):
        text = "<think>" * (node == thinking.OPEN) + "".join(pieces).removesuffix("<eos>")
        answers |= {VOCAB.markers.split(text)[1]} if stopped else set()
    assert answers - {None} == {*texts}


def test_newline_stop_string_leaves_every_choice_whole():
    method = chain(Choices(texts=("ab", "h")), Plain(thinking_budget=9))
    rows = walks(method, thinking.OPEN, stop="\n", thinking=thinking.OPEN)
    texts = ("<think>" + "".join(pieces).removesuffix("<eos>") for pieces, _ in rows)
    assert {VOCAB.markers.split(text)[1] for text in texts} - {None} == {"ab", "h"}


def test_a_model_that_wants_to_think_first_may():
    def eager(embeddings, cache):
        return jnp.zeros((100, ROWS)).at[:, ID["<think>"]].set(9), cache

    found = walks(chain(Choices(texts=("a",)), Plain(thinking_budget=3)), forward=eager)
    assert any(pieces[0] == "<think>" and pieces[-2:] == ["a", "<eos>"] for pieces, _ in found)


@pytest.mark.parametrize("texts", [(), "yes,no", ("yes", " "), (1, 2)])
def test_bad_choices_are_refused(texts):
    with pytest.raises(lead_jax.InputError, match="choices are a list"):
        Choices(texts=texts)
