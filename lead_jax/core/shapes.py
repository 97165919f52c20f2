"""What one row's functions take and give."""

from jaxtyping import Array, Float, Int, PyTree

type Logits = Float[Array, " vocab"]
type Token = Int[Array, ""]
type Embedding = Float[Array, " hidden"]
type State = PyTree  # a method's own
type Info = PyTree  # for the trace: a NamedTuple of scalars, or None
