"""What we pass to JAX's TPU kernels, checked without a TPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ref_ragged_paged_attention

from lead_jax.models import attention, paged_attention, tpu_attention


@pytest.mark.parametrize("new", [1, 5])
def test_paged_attention_is_given_the_right_tables_and_lengths(monkeypatch, new):
    def reference(q, *arguments, num_kv_pages_per_block, num_queries_per_block, **named):
        """The kernel itself cannot be interpreted, so JAX's reference for it stands in."""
        assert len(q) % num_queries_per_block == 0
        assert named["page_indices"].size <= 50
        return ref_ragged_paged_attention(q, *arguments, **named)

    monkeypatch.setattr(tpu_attention, "ragged_paged_attention", reference)
    monkeypatch.setattr(tpu_attention, "_MOST_TABLE_ENTRIES", 50)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(paged_attention, "_difference", paged_attention._difference.__wrapped__)
    assert paged_attention.kernel_error(2, 3, 128, new) < 0.03


@pytest.mark.parametrize("last", [None, np.int32([[599], [70]])])
def test_interpreted_splash_attention_agrees_with_the_reference(last):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 1, 600, 80)).astype(jnp.bfloat16)
    with pltpu.force_tpu_interpret_mode():
        found = attention.fused_attention("splash", q, k, v, last)
    np.testing.assert_allclose(found, attention.plain_attention(q, k, v, last), atol=0.02)
