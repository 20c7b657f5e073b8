"""Gives each vector of a program its place in the one int16 array that the caller owns."""

from dataclasses import dataclass

from export.c.program import InPlace, Program, Sum, Vector


@dataclass(frozen=True)
class Memory:
    """States come first, and fill `state_size` of the `size` values."""

    places: dict[Vector, int]
    state_size: int
    size: int


def allocate(program: Program) -> Memory:
    """First fit. A next value goes straight into its state if nothing reads the old one later."""
    end = len(program.instructions)
    last_read = {v: step for step, op in enumerate(program.instructions) for v in op.inputs}
    last_read |= dict.fromkeys([program.y, *program.states.values()], end)
    replaces = {following: state for state, following in program.states.items()}

    places: dict[Vector, int] = {}
    for state in program.states:
        places[state] = sum(map(_room, places))
    state_size = sum(map(_room, places))
    places[program.x] = state_size
    live = [program.x]
    if program.schedule:  # A later pass may read x, and a later sample gets y again.
        places[program.y], last_read[program.x] = state_size + _room(program.x), end
        live.append(program.y)

    for step, instruction in enumerate(program.instructions):
        if isinstance(instruction, InPlace):
            continue
        output = instruction.output
        free_from = step + instruction.in_place
        live = [vector for vector in live if last_read.get(vector, -1) >= step]
        if output in replaces and last_read.get(replaces[output], -1) < free_from:
            places[output] = places[replaces[output]]
            continue
        # Overlapping an input is safe only exactly, so such a place is tried on its own.
        finished = [v for v in live if last_read[v] < free_from and v.size == output.size]
        places[output] = (
            places[finished[0]] if finished else _first_gap(live, places, state_size, _room(output))
        )
        live.append(output)

    products = [p for op in program.instructions if isinstance(op, Sum) for p in op.products]
    places |= {v: places[v.whole] + v.start for p in products for v in p.vectors if v.whole}
    return Memory(places, state_size, max(places[vector] + _room(vector) for vector in places))


def _room(vector: Vector) -> int:
    """Kernels read and write whole groups of up to 8 values."""
    return -(-vector.size // 8) * 8


def _first_gap(live: list[Vector], places: dict[Vector, int], start: int, room: int) -> int:
    for vector in sorted(live, key=places.__getitem__):
        if places[vector] - start >= room:
            break
        start = places[vector] + _room(vector)
    return start
