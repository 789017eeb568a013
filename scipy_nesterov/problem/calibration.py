"""The length of a probe is measured, not guessed: it is the one at which f changes by a chosen amount."""

from collections.abc import Callable

import numpy as np

from scipy_nesterov.vectors import Mask, Vector

WINDOW = 20.0  # a change within this factor of the goal will do
TRIES = 24


def calibrate(
    change: Callable[[Vector, Mask], Vector], goal: float, longest: Vector, window: float = WINDOW
) -> tuple[Vector, Mask]:
    """A length for each probe, from 1, and which are blocked: f jumps past the goal, or stops being finite.

    `change(lengths, which)` makes the chosen probes. The last that it makes of each is at the length returned.
    """
    lengths, which = np.minimum(longest, 1.0), np.ones(len(longest), bool)
    ratio, short, long = change(lengths, which) / goal, np.zeros(len(longest)), np.full(len(longest), np.inf)
    for attempt in range(TRIES + 1):
        too_long, too_short = ~(ratio <= window), (ratio < 1 / window) & (lengths < longest)
        if not np.count_nonzero(missed := too_long | too_short):
            break
        short, long = np.where(too_short, lengths, short), np.where(too_long, lengths, long)
        if attempt == TRIES or not np.count_nonzero(which := missed & (long > 1.001 * short)):
            break
        # As for a parabola, until the goal is bracketed.
        guess = np.minimum(lengths * np.minimum(np.fmax(ratio**-0.5, 1 / WINDOW**2), WINDOW**2), longest)
        lengths = np.where(which, np.where((short > 0) & (long < np.inf), np.sqrt(short * long), guess), lengths)
        ratio[which] = change(lengths, which) / goal
    return lengths, missed


def parabola(ahead: Vector, other: Vector, share: Vector) -> tuple[Vector, Vector]:
    """The slope and the second derivative at 0, from the rises at 1 and at `share`."""
    bend = 2 * (other / share - ahead) / (share - 1)
    return ahead - 0.5 * bend, bend
