"""Seeded histories, judged night by night as the engine would."""

from rackvet.model.trends import DAY, Trend, thinned
from tests.support.histories import gpu
from tests.support.judging import judge, view

ECC, ROWS, SPEED = "gpu.corrected_ecc_errors", "gpu.remapped_rows", "gpu.dcgm_to_host_gbytes_per_second"
NIGHTS, GPUS, ONSET = 40, 64, 20


def counted(rises, resets=()):
    total = 0
    for night, rise in enumerate(rises):
        total = round(rise) + (0 if night in resets else total)
        yield total


def noisy_counters(chance):
    """Most GPUs are quiet, some always count a little, any has a burst now and then, and reboots reset them."""
    for _ in range(GPUS):
        usual = chance.choice([0, 0, 0.5, 3, 20]) * chance.uniform(0.5, 1.5)
        rises = [usual * chance.expovariate(1) + 3000 * (chance.random() < 0.005) for _ in range(NIGHTS)]
        yield list(counted(rises, chance.sample(range(NIGHTS), 2)))


def noisy_speeds(chance, scatter=0.01):
    for _ in range(GPUS):
        own = chance.uniform(50, 56)
        yield [own * chance.gauss(1, scatter) * (0.7 if chance.random() < 0.01 else 1) for _ in range(NIGHTS)]


def climbing(_):
    return list(counted(2 * 1.7 ** max(night - ONSET, 0) for night in range(NIGHTS)))


def sinking(speeds):
    return [value * (1 - 0.01 * max(night - ONSET, 0)) for night, value in enumerate(speeds)]


def warnings(check, field, fleet, step=DAY):
    """For each GPU that is warned about, the first night and the code."""
    found = {}
    for night in range(1, len(fleet[0])):
        trends = [
            Trend(
                gpu(n % 8, f"S{n}"), field, thinned((at * step, value) for at, value in enumerate(values[: night + 1]))
            )
            for n, values in enumerate(fleet)
        ]
        nodes = [view({}, name=f"dgx{n}", trends=trends[n : n + 8]) for n in range(0, len(fleet), 8)]
        for result in judge(check, *nodes):
            if result.status.is_problem:
                found.setdefault(result.component.serial, (night, result.short_code))
    return found
