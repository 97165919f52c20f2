"""The kernels that optimised HLO launches, and the bytes that they read and write."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
_UPDATES = {"dynamic-update-slice": 1, "scatter": 2}  # which operand is written


class Instruction(NamedTuple):
    name: str
    nbytes: int
    opcode: str
    operands: list[str]
    attributes: str


class Count(NamedTuple):
    kernels: int = 0
    nbytes: int = 0


def parse(text: str) -> dict[str, dict[str, Instruction]]:
    """Each computation's instructions by name, with its root last."""
    computations: dict[str, dict[str, Instruction]] = {}
    for line in text.splitlines():
        if start := re.match(r"(?:ENTRY )?%(\S+) .*\{$", line):
            own = computations[start[1]] = {}
        elif found := _INSTRUCTION.match(line):
            _, name, shape, opcode, operands, attributes = found.groups()
            names = re.findall(r"%([^\s,]+)", operands) if opcode != "parameter" else [operands]
            own[name] = Instruction(name, _nbytes(shape, opcode), opcode, names, attributes)
    return computations


def count(
    computations: dict[str, dict[str, Instruction]],
    name: str,
    taken: Callable[[Instruction, list[Count]], Count] | None = None,
    cache_bytes: int = 0,
) -> Count:
    """For one run of a computation.

    `taken` picks among a conditional's branches. The paged-attention kernel is given a whole pool,
    and reads `cache_bytes` of it.
    """
    own, parts = computations[name], []
    inner = functools.partial(count, computations, taken=taken, cache_bytes=cache_bytes)
    for one in own.values():
        called = re.findall(
            r"(?:calls|to_apply|body|\w+_computations?)=(\{.*?\}|\S+)", one.attributes
        )
        called = re.findall(r"%([^\s,}]+)", "".join(called))
        if one.opcode == "conditional":
            parts.append(taken(one, [*map(inner, called)]))
        elif one.opcode in ("while", "call", "async-start"):
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', one.attributes)
            parts += [inner(called[0])] * (int(trips[1]) if trips else 1)
        elif one.opcode == "fusion":
            parts.append(Count(1, _fusion_bytes(computations[called[0]])))
        elif one.opcode == "custom-call" and "mosaic_gpu" in one.attributes:
            q, _, *tables = (own[x].nbytes for x in one.operands)
            parts.append(Count(1, one.nbytes + q + sum(tables) + cache_bytes))
        elif one.opcode not in _NO_KERNEL | {"async-done"}:
            parts.append(Count(1, one.nbytes + sum(own[x].nbytes for x in one.operands)))
    return Count(*map(sum, zip(*parts, strict=True)))


def _fusion_bytes(fused: dict[str, Instruction]) -> int:
    """Only the touched part counts, of what is sliced, gathered or updated in place."""

    def read(value: Instruction) -> int:
        total = 0
        for user in (x for x in fused.values() if value.name in x.operands):
            is_first = user.operands[0] == value.name
            if user.opcode == "bitcast":
                total += read(user)
            elif is_first and user.opcode in _PARTIAL_READS:
                total += user.nbytes
            elif not (is_first and user.opcode in _UPDATES):
                total += value.nbytes
        return min(total, value.nbytes) if value is not root else value.nbytes

    def written(value: Instruction) -> int:
        if value.opcode in ("tuple", "bitcast"):
            return sum(written(fused[x]) for x in value.operands)
        return (
            fused[value.operands[_UPDATES[value.opcode]]].nbytes
            if value.opcode in _UPDATES
            else value.nbytes
        )

    *_, root = fused.values()
    return written(root) + sum(read(x) for x in fused.values() if x.opcode == "parameter")


def _nbytes(shape: str, opcode: str) -> int:
    arrays = re.findall(r"([a-z]+)(\d*)\[([\d,]*)\]", shape)
    if opcode == "custom-call" and len(arrays) > 1 and arrays[-1][:2] in (("s", "8"), ("u", "8")):
        arrays.pop()  # a library's workspace
    sizes = (
        math.prod(map(int, filter(None, dims.split(",")))) * int(bits or 8)
        for _, bits, dims in arrays
    )
    return sum(sizes) // 8
