"""One experiment's blocks as episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.logs.contents.blocks import Block
from mbctl.logs.log import Episode
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.signals import Signals
from mbctl.logs.tidy import rules
from mbctl.logs.tidy.joining import by_signal, joined
from mbctl.logs.tidy.rows import Rows, Tally, in_order
from mbctl.logs.timing.settle import Times


@dataclass(frozen=True, kw_only=True)
class Assembler:
    """`tally` counts what was changed, over all experiments."""

    signals: Signals
    options: ReadOptions
    keep_rows: bool  # even those that only repeat others
    tally: Tally = field(default_factory=Tally)

    def episodes(self, blocks: Mapping[Block, Times], source: str) -> list[Episode]:
        """Where the file itself marks the episodes, it is taken at its word."""
        if len({(each.counted, each.utc_offset is None) for each in blocks.values()}) > 1:
            raise InputError(
                f"the times of {source} cannot be lined up: all must count seconds or all show a "
                f"clock, and local clock times beside UTC need {option('timezone')}"
            )
        longest = max(blocks, key=lambda block: len(block.lines))
        counted, label = blocks[longest].counted, longest.episode
        elapsed = {block: times.seconds for block, times in blocks.items()}
        if not counted:
            zero = min(each.min() for each in elapsed.values())
            elapsed = {block: np.round(each - zero, 6) for block, each in elapsed.items()}
        parts = self._in_order(elapsed, source)
        unmarked = label is None and not self.options.as_is
        if unmarked and len(parts) == 1 and not counted:
            parts = by_signal(parts[0])
        clock = blocks[longest].clock(elapsed[longest])
        return [
            Episode(
                time=piece.time,
                drivers=_side_by_side(piece, self.signals.drivers),
                outputs=_side_by_side(piece, self.signals.outputs),
                label=0 if label is None else label,
                clock=clock,
            )
            for piece in self._tidied(parts, unmarked)
        ]

    def _in_order(self, elapsed: Mapping[Block, Floats], source: str) -> list[Rows]:
        """Blocks of the same signals become one part."""
        alike = defaultdict(list)
        for block in elapsed:
            alike[frozenset(block.values)].append(block)
        parts = []
        for blocks in alike.values():
            time = _chained([elapsed[block] for block in blocks])
            values = {name: _chained([b.values[name] for b in blocks]) for name in blocks[0].values}
            lines = np.concatenate([block.lines for block in blocks])
            parts.append(in_order(Rows(time, values), lines, source, self.options, self.tally))
        return parts

    def _tidied(self, parts: list[Rows], unmarked: bool) -> list[Rows]:
        signals, options, tally = self.signals, self.options, self.tally
        rows = joined(parts, signals.drivers, options.as_is, tally)
        for name in {*signals.names} - {*rows.values}:
            rows.values[name] = np.full(len(rows.time), np.nan)
        if not options.as_is:
            rows = rules.without_repeats(rows, signals, tally, self.keep_rows)
        rules.flag_flats(rows, signals, options.drop_frozen, tally)
        if not unmarked:
            return [rows]
        pieces = rules.split_at_outages(rows, signals, tally)
        for piece in pieces:
            rules.hold_on_change(piece, signals, tally)
        return pieces


def _chained(arrays: list[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _side_by_side(rows: Rows, names: Sequence[str]) -> Floats:
    matrix = np.empty((len(rows.time), len(names)))
    for start in range(0, len(matrix) if names else 0, 2048):  # in pieces that stay in the cache
        piece = np.array([rows.values[name][start : start + 2048] for name in names])
        matrix[start : start + 2048] = piece.T
    return matrix
