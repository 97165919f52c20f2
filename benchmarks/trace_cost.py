"""What the default trace costs: a step of `lead` over one whose trace is compiled away."""

import statistics

import jax
import jax.numpy as jnp
from common import QUESTION, SMOLVLM, photo_parser, print_setup
from method_costs import OPTIONS

import lead_jax
from lead_jax.core import loop

traced_decode = loop.decode


class Untraced(lead_jax.Lead):
    pass


def decode(forward, vocab, rows, *args, **options):
    rows, cache, trace = traced_decode(forward, vocab, rows, *args, **options)
    if isinstance(rows.method.methods[0], Untraced):
        trace = jax.tree.map(jnp.zeros_like, trace)._replace(
            valid=trace.valid, token=trace.token, info=()
        )
    return rows, cache, trace


def main() -> None:
    args = photo_parser(__doc__, repeats=9).parse_args()
    print_setup()

    loop.decode, model, ratios = decode, lead_jax.load(SMOLVLM), []
    for _ in range(args.repeats + 1):
        traced, bare = (
            model.ask(QUESTION, args.image, method=method, **OPTIONS)
            for method in (lead_jax.Lead(), Untraced())
        )
        ratios.append(bare.tokens_per_second / traced.tokens_per_second - 1)
    low, middle, high = statistics.quantiles(ratios[1:])
    print(f"step time {middle:+.1%} (quartiles {low:+.1%}, {high:+.1%})")
    print(f"{sum(x.itemsize for x in traced.trace.values())} bytes a token")


if __name__ == "__main__":
    main()
