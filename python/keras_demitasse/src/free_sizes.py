"""Which unknown extents of a function's inputs are one size, and which values to trace them at.

A trace has fixed shapes. The engine makes a program for any size from traces at several.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Sequence

import demitasse._engine as engine
from demitasse._engine import Tensor

Function = Callable[[list[Tensor]], list[Tensor]]
Types = Sequence[tuple[str, tuple[int | None, ...]]]
Signature = list[tuple[str, tuple[int, ...]]]
# The batch size, and then the other sizes.
Sizes = tuple[int, ...]
# An input's position, and one of its axes.
_Place = tuple[int, int]

# Two give a formula and the third confirms it. An op may take a shortcut in only one of the sets.
_BATCHES = ((263, 401, 1031), (4099, 6007, 16411))
# With other sizes, a formula has more ways to fit by chance.
_BATCHES_AMONG_OTHERS = ((11, 263, 38, 101, 1031), (307, 13, 4099, 58, 401))
# The extremes lie on either side of any threshold, and the largest has many divisors.
_SMALL_BATCHES, _LARGE_BATCH = (1, 2), 201600
_USUAL_BATCHES = (32, 64, 128, 16, 8, 256, 4, 3, 100)

# A model may have a longest sequence, a smallest image, or sizes that must be multiples. The first
# of these that it takes is traced. Loops of up to 8 turns are unrolled, so those come last.
_RANGES = (
    *(range(129, 500), range(192, 1088, 64), range(65, 128), range(33, 64), range(17, 32)),
    *(range(9, 16), range(84, 924, 84), range(16, 64, 8), range(2, 8)),
)
# To run a model at.
_SMALL_RANGES = (range(33, 50), range(32, 128, 32), range(17, 32), range(9, 16), range(79, 100))
_MOST_SPLIT_OFF = 3


@dataclasses.dataclass
class Plan:
    """See `SizePlan` in src/serialization/exporter.h."""

    attempts: list[list[Sizes]]
    checked: list[Sizes]
    usual: list[Sizes]
    subject: str
    remedy: str


@dataclasses.dataclass
class Exported:
    """See `ExportedFunction` in src/serialization/exporter.h."""

    name: str
    function: Function
    # An extent of -1 - i stands for size i.
    arguments: Signature
    plan: Plan
    # Small sizes to run it at. It takes the first two, which differ in each size that is free.
    samples: list[Sizes]
    # The function fills it in.
    result_names: list[str]

    def signature_at(self, sizes: Sizes) -> Signature:
        return _signature_at(self.arguments, sizes)


def describe(
    name: str,
    function: Function,
    types: Types,
    remedy: str,
    result_names: list[str] | None = None,
    is_read_back: bool = True,
) -> Exported:
    """None is a free extent, and on a first axis the batch size.

    Only a program that `is_read_back` can be checked at sizes for which ops take shortcuts.
    """
    fixed = None if any(shape[:1] == (None,) for _, shape in types) else 1
    if fixed and is_read_back:
        fixed = types[0][1][0]
    search = _Search(function, types, fixed)
    groups, ranges = search.sizes(remedy)
    batches = _BATCHES_AMONG_OTHERS if groups or not is_read_back else _BATCHES
    count = 5 if groups else 1 if fixed else 3
    attempts = [
        list(zip([fixed] * count if fixed else rows, *_spread(ranges, seed), strict=False))[:count]
        for seed, rows in enumerate(batches)
    ]
    small = search.small_sizes(groups, ranges)
    samples = list(dict.fromkeys([(fixed or 1, *small[0]), (fixed or 2, *small[1])]))
    large = [(4099 if r.step == 1 else 64 * r.step) + 2 * i * r.step for i, r in enumerate(ranges)]
    checked = [(fixed or _LARGE_BATCH, *attempts[0][0][1:]), (fixed or 67, *large)][
        : 1 + bool(groups)
    ]
    if is_read_back:
        checked += [*samples, *[(fixed or n, *[n] * len(groups)) for n in _SMALL_BATCHES]]
    elif groups:
        samples.append((fixed or 3, *[3] * len(groups)))
    usual = [(n, *small[0]) for n in _USUAL_BATCHES if not fixed]
    subject = "the sizes of the inputs" if groups else "the batch size"
    checked = [] if fixed and not groups else list(dict.fromkeys(checked))
    plan = Plan(attempts, checked, usual, subject, remedy.removesuffix("."))
    names = [] if result_names is None else result_names
    return Exported(name, function, search.arguments(groups), plan, samples, names)


def _signature_at(arguments: Signature, sizes: Sizes) -> Signature:
    return [
        (dtype, tuple(sizes[-1 - n] if n < 0 else n for n in shape)) for dtype, shape in arguments
    ]


def _spread(ranges: list[range], seed: int) -> list[list[int]]:
    """Five values from each range, in an order of its own.

    Halved again and again, one of them always leaves a remainder when rounded up, and another when
    rounded down. That tells the two apart.
    """
    chosen = []
    for number, values in enumerate(ranges):
        choice = random.Random(2 * number + seed)
        odd = [choice.choice([n for n in values if n % 32 == k] or values) for k in (1, 31)]
        five = list(dict.fromkeys([*odd, *choice.sample(values, 5)]))[:5]
        choice.shuffle(five)
        chosen.append(five)
    return chosen


class _Search:
    def __init__(self, function: Function, types: Types, batch_size: int | None) -> None:
        self.function, self.types, self.batch_size = function, types, batch_size
        self.free = [
            [axis for axis, n in enumerate(shape) if n is None and axis > 0] for _, shape in types
        ]
        self.first_error: Exception | None = None

    def arguments(self, groups: list[list[_Place]]) -> Signature:
        number = {place: 1 + i for i, group in enumerate(groups) for place in group}
        return [
            (dtype, tuple(-1 - number.get((i, a), 0) if n is None else n for a, n in enumerate(s)))
            for i, (dtype, s) in enumerate(self.types)
        ]

    def takes(self, groups: list[list[_Place]], sizes: Sequence[int]) -> bool:
        signature = _signature_at(self.arguments(groups), (self.batch_size or 3, *sizes))
        try:
            engine.infer_types(self.function, signature)
        except Exception as error:
            self.first_error = self.first_error or error
            return False
        return True

    def takes_ends(self, groups: list[list[_Place]], ranges: list[range], ends: int = 2) -> bool:
        """No two sizes are equal, as far as their ranges allow."""
        highest = [r[-1 - i % len(r)] for i, r in enumerate(ranges)]
        lowest = [r[i % len(r)] for i, r in enumerate(ranges)]
        return all(self.takes(groups, sizes) for sizes in (highest, lowest)[:ends])

    def sizes(self, remedy: str) -> tuple[list[list[_Place]], list[range]]:
        """The places of each size other than the batch's, and a range that the function takes."""
        if not any(self.free):
            return [], []
        for groups in self._groupings():
            # Sequences and images may need different ranges.
            kinds = [min(len(self.free[group[0][0]]), 2) - 1 for group in groups]
            pairs = [(r, r) for r in _RANGES]
            if len(set(kinds)) > 1:
                pairs += itertools.product(_RANGES[2:], _RANGES[:2])
            for pair in pairs:
                if self.takes_ends(groups, ranges := [pair[kind] for kind in kinds]):
                    return self._split(groups, ranges)
        raise ValueError(
            f"export: the model takes none of the sizes that were tried for the shapes "
            f"{[shape for _, shape in self.types]}. {remedy} The first error was: "
            f"{self.first_error}"
        ) from self.first_error

    def small_sizes(self, groups: list[list[_Place]], ranges: list[range]) -> list[list[int]]:
        def two_of(chosen: list[range]) -> list[list[int]]:
            return [[r[(i + step) % len(r)] for i, r in enumerate(chosen)] for step in (0, 1)]

        for small in _SMALL_RANGES if groups else ():
            sizes = two_of([small if small[0] < r[0] else r for r in ranges])
            if all(self.takes(groups, one) for one in sizes):
                return sizes
        return two_of(ranges)

    def _groupings(self) -> Iterator[list[list[_Place]]]:
        """First like axes of like inputs are one size, then like axes of any, then all."""
        places = [(i, axis) for i, axes in enumerate(self.free) for axis in axes]
        keys: list[Callable[[_Place], object]] = [
            lambda place: (len(self.free[place[0]]), self.free[place[0]].index(place[1])),
            lambda place: place[1],
            lambda place: 0,
        ]
        seen = []
        for key in keys:
            groups = [[p for p in places if key(p) == k] for k in dict.fromkeys(map(key, places))]
            if groups not in seen:
                seen.append(groups)
                yield groups

    def _split(
        self, groups: list[list[_Place]], ranges: list[range]
    ) -> tuple[list[list[_Place]], list[range]]:
        """Frees what need not be equal, such as the lengths of a source and of a target."""
        for number, group in enumerate(groups):
            for count in range(1, min(len(group) // 2, _MOST_SPLIT_OFF) + 1):
                for part in itertools.combinations(group, count):
                    rest = [place for place in group if place not in part]
                    finer = [*groups[:number], *sorted([rest, list(part)]), *groups[number + 1 :]]
                    more = [*ranges[: number + 1], *ranges[number:]]
                    if self.takes_ends(finer, more):
                        return self._split(finer, more)
        return groups, ranges
