import numpy as np
import pytest
from tiny import picture

from lead_jax import Lead, Request, VisualEntropy, chain
from lead_jax.engine.drafter import Drafter

# The second and the fourth repeat the first, so that the run has drafts for them.
REQUESTS = [Request("Why? " * (3 + n % 2 * n), picture(56, 84), id=n) for n in (0, 2, 3, 4)]


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize(
    ("method", "temperature"), [(chain(VisualEntropy(), Lead(window=3)), 0), ("vcd", 0.1)]
)
def test_drafts_change_no_step(model, calls, monkeypatch, method, temperature, batch_size):
    monkeypatch.setattr("lead_jax.engine.batch.Drafter", lambda _: Drafter(on_cpu=False))
    options = {"method": method, "temperature": temperature, "max_new_tokens": 90}
    counts = calls(Drafter, "record", lambda _, state, tokens, passes: (tokens, passes))
    expected = list(model.generate(REQUESTS, draft=False, batch_size=4, **options))
    assert not counts
    found = model.generate(REQUESTS, batch_size=batch_size, **options)
    for one, other in zip(found, expected, strict=True):
        assert (one.token_ids, one.finish_reason) == (other.token_ids, other.finish_reason)
        for name, values in other.trace.items():
            np.testing.assert_allclose(one.trace[name], values, atol=2e-3)
    tokens, passes = np.sum(counts, axis=0)
    assert tokens > passes


def test_drafts_stop_where_they_do_not_pay_and_are_tried_again():
    drafter = Drafter(on_cpu=False)

    def chunks_with_drafts(tokens_a_pass):
        for _ in range(160):
            if pays := drafter.pays(1):
                drafter.record(None, 32 * tokens_a_pass, 32)
            yield pays

    assert not drafter.pays(64)
    assert not Drafter(on_cpu=True).pays(1)
    assert all(chunks_with_drafts(2))
    assert sum([*chunks_with_drafts(1)][-64:]) == 4
    assert all([*chunks_with_drafts(2)][-64:])
