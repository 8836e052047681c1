"""A table's readings, as blocks of signals that share their times."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from mbctl.arrays import Bools, Floats, Ints
from mbctl.logs.timing.stamps import Stamps


@dataclass(frozen=True, kw_only=True, eq=False)
class Block:
    stamps: Stamps
    lines: Ints
    values: dict[str, Floats]
    episode: int | str | None = None  # where the table has such a column

    def __getitem__(self, rows: Ints | Bools) -> Block:
        values = {name: each[rows] for name, each in self.values.items()}
        return replace(self, stamps=self.stamps[rows], lines=self.lines[rows], values=values)


@dataclass(kw_only=True, eq=False)
class Contents:
    """What one source holds of the signals asked for."""

    source: str
    offered: list[str]
    blocks: list[Block] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    switches: set[str] = field(default_factory=set)  # written as on and off, or the like

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.values))
