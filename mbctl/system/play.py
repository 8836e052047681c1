"""Play in an actuator: its stem follows the command only once the command has crossed a gap."""

from dataclasses import replace

from mbctl.arrays import Floats, Ints
from mbctl.kernel.jit import lean
from mbctl.system.timeline import Timeline


def past_the_play(timeline: Timeline, gaps: Floats) -> Timeline:
    """With each driver's stem in place of its command. A stem starts in the middle of its gap."""
    if not gaps.any():
        return timeline
    stems = timeline.drivers.copy()
    _follow(stems, timeline.edges, gaps / 2)
    return replace(timeline, drivers=stems)


@lean
def _follow(stems: Floats, edges: Ints, slack: Floats) -> None:
    for episode in range(len(edges) - 1):
        for k in range(edges[episode] + 1, edges[episode + 1]):
            for j in range(len(slack)):
                command = stems[k, j]
                stems[k, j] = min(max(stems[k - 1, j], command - slack[j]), command + slack[j])
