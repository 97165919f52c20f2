import numpy as np
import pytest
from lead_reference import ReferenceLead
from toy import ID, PIECES, ROWS, TABLE, VOCAB, run_scripted

from lead_jax import Auto, Prefill


def script(seed, *parts):
    """Random logits, and tokens: a number stands for that many letters."""
    rng = np.random.default_rng(seed)
    tokens = [
        x for part in parts for x in ([ID[part]] if part in ID else rng.integers(8, size=part))
    ]
    logits = rng.standard_normal((len(tokens), ROWS)) * rng.uniform(0.2, 4, (len(tokens), 1))
    return logits.astype(np.float32), np.array(tokens)


@pytest.mark.parametrize("parts", [(40,), (20, "</", "think", ">", "<think>", 16)])
def test_where_no_thinking_opens_it_feeds_each_token(parts):
    logits, tokens = script(0, *parts)
    output = run_scripted(Auto(window=1), VOCAB, logits, tokens)
    np.testing.assert_array_equal(output.embedding, TABLE[tokens])


@pytest.mark.parametrize("seed", range(20))
def test_within_the_thinking_it_is_lead_and_forces_nothing(seed):
    before, in_prompt = seed % 5, seed % 5 == 0
    opening = () if in_prompt else (before - 1, "<think>")
    logits, tokens = script(seed, *opening, 30 - before, "</", "think", ">", 7)
    prefill = Prefill(thinking=VOCAB.markers.node_after("<think>" * in_prompt))
    output = run_scripted(Auto(window=2, max_switches=3), VOCAB, logits, tokens, prefill)

    table, anchor = TABLE[: len(PIECES)], TABLE[16:19].mean(axis=0)
    lead = ReferenceLead(table, anchor, PIECES.__getitem__, [], "<think>", window=2, budget=3)
    fed = [
        lead.step(z[: len(PIECES)], y)[1] for z, y in [*zip(logits, tokens, strict=True)][before:]
    ]
    np.testing.assert_allclose(output.embedding, [*TABLE[tokens[:before]], *fed], atol=1e-5)
    np.testing.assert_array_equal(output.token, tokens)
    assert output.info.latent[before]
    assert not output.info.switched[: before + 1].any()
