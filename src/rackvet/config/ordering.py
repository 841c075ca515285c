"""Which checks wait for which: the globs of `after` and `unless_failed`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from rackvet.model.errors import ConfigError, suggest
from rackvet.model.step import Step


def expand_globs(steps: Collection[Step], known: Collection[str]) -> dict[str, Step]:
    """A glob leaves out the checks that wait for this one, so it never makes a cycle. `known` has disabled ids too."""
    by_id = {step.id: replace(step, after=(), unless_failed=()) for step in steps}
    for step in steps:
        if not (globs := step.after + step.unless_failed):
            continue
        for glob in (glob for glob in globs if not any(fnmatchcase(id_, glob) for id_ in known)):
            raise ConfigError(f"{step.source}: {glob!r} matches no check of the runbook{suggest(glob, known)}")
        free = [id_ for id_ in by_id if step.id not in _closure(by_id, [id_], lambda s: s.needs + s.after)]
        by_id[step.id] = replace(step, after=_matching(free, globs), unless_failed=_matching(free, step.unless_failed))
    return by_id


def narrowed(steps: Sequence[Step], kept: Collection[str]) -> list[Step]:
    """Those that are kept, no longer waiting for the others."""

    def among(ids: Sequence[str]) -> tuple[str, ...]:
        return tuple(id_ for id_ in ids if id_ in kept)

    return [
        replace(step, needs=among(step.needs), after=among(step.after), unless_failed=among(step.unless_failed))
        for step in steps
        if step.id in kept
    ]


def guarding(steps: Sequence[Step], chosen: Iterable[str]) -> set[str]:
    """The chosen ids, what they need, and the passive steps whose failure would keep them from running."""
    by_id = {step.id: step for step in steps}
    return _closure(by_id, chosen, lambda s: [*s.needs, *(n for n in s.unless_failed if not by_id[n].is_intrusive)])


def _matching(ids: Sequence[str], globs: Sequence[str]) -> tuple[str, ...]:
    return tuple(id_ for id_ in ids if any(fnmatchcase(id_, glob) for glob in globs))


def _closure(steps: Mapping[str, Step], start: Iterable[str], onward: Callable[[Step], Sequence[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(start)
    while pending:
        if (id_ := pending.pop()) in steps and id_ not in found:
            found.add(id_)
            pending += onward(steps[id_])
    return found
