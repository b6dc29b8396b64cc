"""Learning from a site's refusals how many jobs it takes, and when to ask again."""

from dataclasses import dataclass

from schedulers.backends.commands import BackendError, Closed, Full, UserFull
from steps.attempt import Resources

# A queue, and the `native` options that may name another. Limits and closures are known for each apart.
Destination = tuple[str | None, str | None]

_LONGEST_PAUSE = 30.0
# How long a single job is offered to a site where the user has none: at the user's own limit, and at a shared one.
_OWN_PATIENCE, _SHARED_PATIENCE = 5.0, 3600.0


def destination_of(asked: Resources) -> Destination:
    return asked.queue, asked.native


@dataclass
class Admission:
    """What one destination has said to submissions. `live` is always the number of this run's jobs there."""

    # The fewest seconds between two tries that are expected to fail.
    floor: float = 0.0
    # The latest refusal, for as long as it is thought to hold.
    refusal: BackendError | None = None
    # The site's limit is at least `_fits` jobs, and less than `_too_many`.
    _fits: int = 0
    _too_many: int | None = None
    _pause: float = 0.0
    _next_try: float = 0.0
    _hopeless_since: float | None = None

    def room(self, live: int, most: int, now: float) -> int:
        """Return how many jobs to submit now, up to `most`. The limit is found by halving, and tested now and then."""
        if self._too_many is None:
            return most if now >= self._next_try else 0
        return min(most, max(self._fits - live, (self._too_many - live) // 2, int(now >= self._next_try)))

    def accepted(self, live: int) -> None:
        self._fits, self._hopeless_since = max(self._fits, live), None
        if self._too_many is None or live >= self._too_many:
            self.refusal, self._too_many, self._pause, self._next_try = None, None, 0.0, 0.0

    def refused(self, error: BackendError, live: int, size: int, now: float) -> None:
        """Note that `size` more jobs were not taken, for a reason that may pass."""
        self.refusal, self._too_many = error, live + size if isinstance(error, Full) else None
        self._fits = live if size == 1 else min(self._fits, live + size - 1)
        if size == 1 or not isinstance(error, Full):
            self._pause = max(self.floor, min(_LONGEST_PAUSE, max(1.0, 2 * self._pause)))
            self._next_try = now + self._pause

    def is_hopeless(self, user_has_jobs: bool, now: float) -> bool:
        """Return whether to give up on the job that was just refused: the user has long had none that could make room."""
        if user_has_jobs or not isinstance(self.refusal, Full):
            self._hopeless_since = None
            return False
        since = self._hopeless_since = now if self._hopeless_since is None else self._hopeless_since
        return now - since >= (_OWN_PATIENCE if isinstance(self.refusal, UserFull) else _SHARED_PATIENCE)

    @property
    def trouble(self) -> str:
        """What the site is doing, for the user. It is empty if the site takes jobs."""
        if not self.refusal:
            return ""
        if isinstance(self.refusal, Closed):
            return f"the queue is closed ({self.refusal})"
        what = "takes no more jobs for now" if isinstance(self.refusal, Full) else "did not take a job"
        return f"the scheduler {what} ({self.refusal})"
