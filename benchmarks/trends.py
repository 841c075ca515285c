"""Counts false and timely warnings of the trend checks on seeded fleets. Run it with `python -m benchmarks.trends`."""

import random
from statistics import median

from rackvet_checks.trends.bandwidth import bandwidth
from rackvet_checks.trends.errors import errors
from tests.support.trends import (
    ECC,
    GPUS,
    NIGHTS,
    ONSET,
    SPEED,
    climbing,
    noisy_counters,
    noisy_speeds,
    sinking,
    warnings,
)

SEEDS = range(200, 232)  # not those of the tests


def main():
    cases = ((errors, ECC, noisy_counters, climbing), (bandwidth, SPEED, noisy_speeds, sinking))
    for check, field, make_fleet, spoil in cases:
        false, delays = 0, []
        for seed in SEEDS:
            fleet = list(make_fleet(random.Random(seed)))
            found = warnings(check, field, [spoil(fleet[0]), *fleet[1:]])
            delays += [found.pop("S0")[0] - ONSET] if "S0" in found else []
            false += len(found)
        print(
            f"{check.name}: {false} false warnings in {len(SEEDS) * (GPUS - 1) * NIGHTS:,} healthy GPU-nights; "
            f"{len(delays)} of {len(SEEDS)} sick GPUs found, after {median(delays):g} nights (at most {max(delays)})"
        )


if __name__ == "__main__":
    main()
