"""The search for one output's paths. A rival wins if its criterion is lower."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from mbctl.identify.objectives.noise import PRICE, Noise
from mbctl.identify.objectives.whitening import FADING, INTENSITY, PACE, START
from mbctl.identify.objectives.whitening import LAG as LOAD_LAG
from mbctl.identify.paths.response import DEAD, GAIN, LAG, LEAD, NONE, SECOND
from mbctl.identify.paths.row import ABSENT, SHORTEST_LAG, Row, RowFit
from mbctl.identify.paths.scan import scanned, with_earlier_dip
from mbctl.identify.select.loop import Move, climb

_TRIAL, _HOPE = 5, 4 * PRICE  # a rival that is this near after so many iterations gets more
_ROUGHNESS = 0.05  # of the criterion for each reading, that finer shapes may yet make up
_MOST_ROUNDS = 12  # a plant that is not linear can offer small gains without end

PathMove = Callable[[RowFit, Row, int], Iterator[Row]]
OutputMove = Callable[[RowFit, Row], Iterator[Row]]


def _without(fit: RowFit, row: Row, j: int) -> Iterator[Row]:
    if row.present[j] and not fit.allowed.required[j]:
        yield row.with_path(j, ABSENT)


def _reshaped(row: Row, j: int, changes: dict[int, float]) -> Row:
    path = row.paths[j].copy()
    path[list(changes)] = list(changes.values())
    return row.with_path(j, path)


def _dead_time(fit: RowFit, row: Row, j: int) -> Iterator[Row]:
    """Some, none, or half a sample early, as a driver acts that is not held between rows."""
    dead, least = row.paths[j, DEAD], fit.allowed.lower[j, DEAD]
    if row.present[j] and dead < 3 and not row.is_instant(j):
        for other in {0.5, 0.0, least} - {0.5 if dead > 0 else dead}:
            yield _reshaped(row, j, {DEAD: other})


def _second_lag(fit: RowFit, row: Row, j: int) -> Iterator[Row]:
    """A short second lag looks much like dead time, so each takes the other's place."""
    lag, second, dead = *np.exp(row.paths[j, [LAG, SECOND]]), row.paths[j, DEAD]
    if second:
        changes = {LEAD: 0.0, SECOND: NONE, DEAD: dead + second / 2}
        yield _reshaped(row, j, changes)
    elif lag:
        for second in (lag / 8, lag):  # the longer one overshoots
            late = max(dead - second / 2, min(dead, 0.3))
            yield _reshaped(row, j, {LEAD: 0.0, SECOND: np.log(second), DEAD: late})


def _lead(fit: RowFit, row: Row, j: int) -> Iterator[Row]:
    """A zero: an inverse response, which also looks like dead time, or a quick part and a slow."""
    (gain, lead, _, _, dead), (lag, second) = row.paths[j], np.exp(row.paths[j, [LAG, SECOND]])
    if lead:
        yield _reshaped(row, j, {LEAD: 0.0, DEAD: dead + max(-lag * lead / (gain or 1), 0)})
    elif lag:
        yield with_earlier_dip(fit, _reshaped(row, j, {SECOND: np.log(second or lag / 5)}), j)
        # What has been found may be only the quick part, of either sign.
        slow = {LEAD: gain, LAG: np.log(max(5 * lag, row.typical_lag)), SECOND: np.log(lag)}
        yield from (_reshaped(row, j, slow | {GAIN: sign * 2 * gain}) for sign in (1, -1))


def _instant(fit: RowFit, row: Row, j: int) -> Iterator[Row]:
    """No lag at all, or an answer within the same row and then a lag."""
    (gain, _, lag, _, dead), present = row.paths[j], row.present[j]
    static = {LEAD: 0.0, LAG: NONE, SECOND: NONE}
    if present and lag == NONE:
        yield _reshaped(row, j, {LAG: np.log(SHORTEST_LAG) + 1})
    elif present and row.integrates:
        yield _reshaped(row, j, static | {DEAD: dead + np.exp(lag)})
    elif present and fit.allowed.instant[j] and dead < 1:
        yield _reshaped(row, j, static | {DEAD: 0.0})
        yield _reshaped(row, j, {LEAD: 0.3 * gain, LAG: max(lag, 1), SECOND: NONE, DEAD: 0.0})


def _loads(fit: RowFit, row: Row) -> Iterator[Row]:
    yield replace(row, noise=fit.noise.with_other_load(row.noise, fit.errors(row))[0])


def _start(fit: RowFit, row: Row) -> Iterator[Row]:
    for noise in fit.noise.with_other_start(row.noise, row.typical_lag):
        yield replace(row, noise=noise)
    if np.isfinite(row.noise.values[START]):
        yield replace(row, at_rest=not row.at_rest)


def _shocks(fit: RowFit, row: Row) -> Iterator[Row]:
    noise = fit.noise.with_shocks(row.noise, fit.errors(row))
    if not np.array_equal(noise.shocks > 0, row.noise.shocks > 0):
        yield replace(row, noise=noise)


PATH_MOVES: tuple[PathMove, ...] = (scanned, _without, _second_lag, _lead, _dead_time, _instant)
OUTPUT_MOVES: tuple[OutputMove, ...] = (_loads, _start, _shocks)


def search(fit: RowFit) -> Row:
    """The best row. One that integrates is another plant altogether, so it has its own search."""
    allowed = fit.allowed
    drivers = np.flatnonzero(allowed.possible).tolist()

    def table(
        path_moves: Sequence[PathMove], output_moves: Sequence[OutputMove]
    ) -> list[Move[Row]]:
        each = ((partial(_of_path, move, fit, j), [j]) for move in path_moves for j in drivers)
        whole = ((partial(move, fit), None) for move in output_moves)
        return [partial(_tried, fit, *move) for move in (*each, *whole)]

    def climbed(row: Row, moves: list[Move[Row]]) -> Row:
        turns = count()
        return climb(row, moves, _beats, lambda _: next(turns) > _MOST_ROUNDS * len(moves))

    def rough(row: Row) -> Row:
        return climbed(row, table(PATH_MOVES[:1], OUTPUT_MOVES[:2]))

    starts = []
    if not allowed.integrates:
        starts = [rough(_loads_first(fit, integrates=False)), rough(_paths_first(fit, drivers))]
        starts = starts[: 1 + (abs(starts[0].criterion - starts[1].criterion) > 1)]
    if allowed.integrates is not False:
        within = min(map(_criterion, starts), default=np.inf) + _HOPE + _ROUGHNESS * len(fit.read)
        integrating = rough(_loads_first(fit, integrates=True))
        starts += [] if integrating.criterion > within else [integrating]
    return min((climbed(row, table(PATH_MOVES, OUTPUT_MOVES)) for row in starts), key=_criterion)


def carried_over(row: Row, fit: RowFit, stretch: float = 1.0, iterations: int = 30) -> Row:
    """The same structure, fitted to other readings. A sample there is 1 / `stretch` of one here."""
    paths, noise = row.paths.copy(), row.noise.values.copy()
    pace = 1 / stretch if row.integrates else 1.0
    paths[:, : LEAD + 1] *= pace
    paths[:, [LAG, SECOND]] += np.log(stretch)
    paths[:, DEAD] *= np.where(paths[:, DEAD] > 0, stretch, 1.0)
    noise[[PACE, LOAD_LAG, FADING]] += np.log(stretch)
    calm = Noise(noise, np.zeros((len(fit.read), 2)))
    moved = replace(row, paths=paths, level=row.level * pace, noise=calm)
    if row.noise.shocks.any():
        moved = replace(moved, noise=fit.noise.with_shocks(calm, fit.errors(moved)))
    return fit.fitted(moved, None, iterations)


def _of_path(move: PathMove, fit: RowFit, driver: int, row: Row) -> Iterator[Row]:
    return move(fit, row, driver)


def _loads_first(fit: RowFit, *, integrates: bool) -> Row:
    """Only the paths that are known to be there, and a load that explains all the rest."""
    noise = Noise.white(len(fit.read)).changed({INTENSITY: 0.0, PACE: 4.0, LOAD_LAG: 1.0})
    paths = np.tile(ABSENT, (len(fit.drivers), 1))
    row = Row(paths=paths, level=0.0, integrates=integrates, noise=noise.integrated(integrates))
    row = fit.fitted(row)
    for j in np.flatnonzero(fit.allowed.required).tolist():
        row = fit.fitted(next(scanned(fit, row, j)))
    return row


def _paths_first(fit: RowFit, drivers: list[int]) -> Row:
    """Every path, and then a load for what they leave. A load that is first can hide a path."""
    paths = np.tile(ABSENT, (len(fit.drivers), 1))
    row = Row(paths=paths, level=0.0, integrates=False, noise=Noise.white(len(fit.read)))
    for j in drivers:
        row = fit.fitted(next(scanned(fit, row, j)), [j], _TRIAL)
    row = fit.fitted(row, None, 2 * _TRIAL)
    row = fit.fitted(next(_loads(fit, row)))
    for j in drivers:
        rivals = (fit.fitted(each, [j], _TRIAL) for each in _without(fit, row, j))
        row = min([row, *rivals], key=_criterion)
    return row


def _criterion(row: Row) -> float:
    return row.criterion


def _tried(fit: RowFit, guesses: Move[Row], only: list[int] | None, best: Row) -> Iterator[Row]:
    for guess in guesses(best):
        rival = fit.fitted(guess, only, _TRIAL)
        if rival.criterion < best.criterion + _HOPE:
            yield fit.fitted(rival)


def _beats(rival: Row, best: Row) -> bool:
    return rival.criterion < best.criterion - 0.5
