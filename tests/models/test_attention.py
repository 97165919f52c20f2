import jax
import numpy as np
import pytest

from lead_jax.models import attention, paged_attention


def test_blocks_of_queries_equal_xlas_attention(monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 1)
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 601, 3, 8), np.float32)
    lengths = np.int32([601, 70])
    with jax.default_matmul_precision("highest"):
        expected = jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)
    found = attention.attend(*(x.swapaxes(1, 2) for x in (q, k, v)), last=lengths[:, None] - 1)
    np.testing.assert_allclose(found.swapaxes(1, 2), expected, atol=1e-5)


SHAPES = [(512, 512, 64, 0), (64, 64, 80, 1), (448, 128, 128, 448), (21, 3, 128, 21)]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fused_call_is_given_the_right_layout_and_masks(shape):
    assert attention.fused_error("xla", *shape) < 0.05


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("shape", SHAPES[:3])
def test_cudnn_agrees_with_the_reference(shape):
    assert attention.fused_error("cudnn", *shape) < 0.05


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="cuDNN works here")
def test_a_gpu_without_cudnn_gets_the_reference(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(attention, "kernel_works", attention.kernel_works.__wrapped__)
    q = np.ones((1, 1, 4, 8), "bfloat16")
    with pytest.warns(UserWarning, match="cudnn attention kernel is not used"):
        np.testing.assert_array_equal(jax.jit(attention.attend)(q, q, q), q)


@pytest.mark.parametrize("fault", ["off by 1", "off by nan", "refused"])
def test_a_paged_kernel_that_fails_its_check_is_not_used(monkeypatch, fault):
    def kernel(q, *arguments):
        if fault == "refused":
            raise NotImplementedError(fault)
        error = float(fault.split()[-1]) if q.shape[1] > 1 else 0  # only in prefill
        return paged_attention._by_row(q, *arguments, dense=attention.plain_attention) + error

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(paged_attention, "_by_kernel", kernel)
    monkeypatch.setattr(paged_attention, "_difference", paged_attention._difference.__wrapped__)
    with pytest.warns(UserWarning, match=f"paged-attention kernel is not used.*{fault}"):
        assert not paged_attention.has_kernel(1, 1, 128, np.dtype("bfloat16"))
