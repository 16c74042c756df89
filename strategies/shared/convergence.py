"""Whether a fit by gradient steps has levelled off, and so counts as converged.

- A linear model has levelled off if its last two rounds hardly changed the objective, and their
  trend, carried on, leaves little to fall.
- With minibatches or absent sites, single rounds are too noisy for that. The objective's late trend
  must then be small, and the weights must hardly grow from the middle third of the rounds to the
  last.
- A network has levelled off if, from the middle third to the last, its objective changed by a small
  share of its whole fall. That fall is from the start, or from the loss of guessing if higher.

These rules go by the past rounds, and prove nothing.
"""

from collections.abc import Sequence

import numpy as np

from models.linear.model import Linear
from strategies.engine import Job, Replies

#: Fewer rounds show no trend, and the first says nothing of the end.
_FEWEST_ROUNDS = 4
#: Under noise, a trend is read from at least so many rounds, if there are as many.
_FEWEST_LATE = 15
#: A linear model's objective may have this share left to fall: well below a real difference.
_LEFT = 0.02
#: A fall that does not slow down is taken to last so many rounds. Rule of thumb.
_HORIZON = 10_000
#: Under noise, its weights may grow by this share in a third of the rounds. Rule of thumb.
_GROWTH = 0.1
#: A network may make this share of its progress in the last third of the rounds. Rule of thumb.
_LATE_PROGRESS = 0.1
#: A trend within so many standard errors is noise. Rule of thumb.
_ERRORS = 3


def levelled(
    job: Job, losses: Sequence[float], norms: Sequence[float] = (), noisy: bool = False
) -> bool:
    """Judge by each round's objective and, for a linear model, by the length of its weights.

    Rounds are `noisy` if they saw only some of the rows or sites.
    """
    if len(losses) < _FEWEST_ROUNDS or not np.isfinite(losses).all():
        return False
    last = losses[-1]
    if not isinstance(job.model, Linear):
        # Its objective may fall towards 0 for ever, so the yardstick is how far it has come.
        return abs(_trend(losses)) < _LATE_PROGRESS * (max(losses[0], _blind_loss(job)) - last)
    if noisy:  # a creep along a flat direction is lost in the loss's noise, but not in the weights'
        lately = _trend(losses[-max(len(losses) // 2, _FEWEST_LATE) :])  # groups may form late
        return abs(lately) <= _LEFT * last and _trend(norms) <= _GROWTH * norms[-1]
    return abs(losses[-3] - last) <= _LEFT * last and _yet_to_fall(losses) <= _LEFT * last


def levelled_alone(job: Job, replies: Replies) -> bool:
    """Judge the sites' own models by the mean of the `losses` in their notes."""
    notes = zip(replies.notes, replies.own["rows"], strict=True)
    losses = [note["losses"] for note, rows in notes if note and rows]
    return bool(losses) and levelled(job, np.mean(losses, axis=0).tolist())


def _yet_to_fall(losses: Sequence[float]) -> float:
    """Sum the geometric series that the last two falls begin, as Aitken's method does."""
    before, latest = losses[-3] - losses[-2], losses[-2] - losses[-1]
    if latest <= 0 or before <= 0:
        return latest
    return latest**2 / max(before - latest, latest / _HORIZON)


def _trend(values: Sequence[float]) -> float:
    """Return the rise from the middle third's mean to the last third's, less what noise can do."""
    third = len(values) // 3
    late = np.array(values[-2 * third :])
    rise = float(late[third:].mean() - late[:third].mean())
    # Second differences hardly see a smooth trend, and have 6 times the noise's variance.
    variance = float(np.mean(np.diff(late, 2) ** 2)) / 6 if third > 1 else 0.0
    return float(np.sign(rise) * max(abs(rise) - _ERRORS * (2 * variance / third) ** 0.5, 0))


def _blind_loss(job: Job) -> float:
    """Return the loss of knowing nothing, where the encoding fixes it. A start may be warm."""
    if classes := job.model.classes:
        return float(np.log(classes))
    return float(job.settings.data.standardize and job.model.family.quadratic)
