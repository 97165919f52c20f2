"""How fast each further family decodes beside transformers, at its widths on random weights."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import add_peer_dtype, print_row, print_setup, timed
from device_parts import measure_decode_rate
from random_model import random_model
from shapes import FAMILIES, write_description

from lead_jax.engine.scheduler import CHUNK

ROWS, CHUNKS = 16, 2


def peer_rate(name: str, dtype: str, context: int) -> float:
    plan = {"size": name, "dtype": dtype, "decode": [ROWS, context]}
    script = Path(__file__).with_name("device_peer.py")
    return json.loads(timed(sys.executable, script, json.dumps(plan)).output)


def own_rate(name: str, context: int) -> float:
    """`context` is reached halfway through the timed chunk."""
    with tempfile.TemporaryDirectory() as folder:
        write_description(Path(folder), name)
        model = random_model(Path(folder))
    requests = [f"{row:02}".ljust(context - CHUNK * 3 // 2, "a") for row in range(ROWS)]
    return measure_decode_rate(model, requests, CHUNKS, method="plain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=FAMILIES, default=[*FAMILIES])
    parser.add_argument("--context", type=int, default=80)
    add_peer_dtype(parser)
    args = parser.parse_args()
    print_setup()
    # These come first, since JAX takes the device's memory at its first use.
    peers = {name: peer_rate(name, args.peer_dtype, args.context) for name in args.models}
    print_row((f"{ROWS} rows, tokens/s", "ours", "transformers", "speed over it"), header=True)
    for name, peer in peers.items():
        rate = own_rate(name, args.context)
        print_row((name, f"{rate:.1f}", f"{peer:.1f}", f"{rate / peer:.2f}"))


if __name__ == "__main__":
    main()
