"""Keeping hooks under the cap. All nodes run the health check in the same second, and Slurm has no lock to lend."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from rackvet.config.settings import RepairLimits
from rackvet.model.nodeset import fold
from rackvet.repair.drain_ownership import held_by_rackvet
from rackvet.repair.guards import cap_for
from rackvet.repair.hook_record import Trail
from rackvet.repair.journal_writer import Stopped
from rackvet.scheduler import SchedulerError
from rackvet.scheduler.slurm import Slurm

CLAIM_SECONDS = 8.0  # how long the first nodes by name wait for the others to give up their claims


@contextmanager
def place_under_the_cap(slurm: Slurm, own: str, limits: RepairLimits) -> Iterator[bool]:
    """A node says in its Comment that it is about to drain, and
    goes on only once a later reading shows the drains and the claims together to be within the cap.

    Yields whether the other nodes can see its claim. One that they can see holds its place even if the drain fails.
    """
    states = slurm.states()
    cap = cap_for(len(states), limits)
    deadline, has_claimed, has_place = time.monotonic() + CLAIM_SECONDS, False, False
    try:
        while True:
            held = held_by_rackvet(states) - {own}
            trails = ((node, Trail.read(node, state)) for node, state in states.items())
            rivals = {node for node, trail in trails if trail and trail.is_claiming} - held - {own}
            has_room = len(held | rivals) < cap
            if has_room and has_claimed:
                break
            is_first = len(held) + sum(rival < own for rival in rivals) < cap
            if has_room:
                has_claimed = True
                note(slurm, own, lambda trail: replace(trail, claimed=int(time.time())))
            elif has_claimed and is_first and time.monotonic() < deadline:
                time.sleep(CLAIM_SECONDS / 32)
            else:
                raise Stopped(f"the cap is {cap}, and rackvet holds or is draining {fold(held | rivals)}")
            states = slurm.states()
        has_place = True
        yield bool((trail := Trail.read(own, states[own])) and trail.is_claiming)
    except (Stopped, SchedulerError) as stop:
        if has_claimed and not (has_place and isinstance(stop, SchedulerError)):
            note(slurm, own, lambda trail: replace(trail, claimed=None))
        raise


def note(slurm: Slurm, own: str, change: Callable[[Trail], Trail]) -> None:
    """Where the Comment is the site's, the count after each drain still restores the cap."""
    with suppress(SchedulerError):
        if (trail := Trail.read(own, slurm.state(own))) is not None:
            slurm.comment(own, str(change(trail)))
