"""What it costs to judge a saved sweep, by the number of nodes. Run it as: python benchmarks/fabric.py"""

import sysconfig
import tempfile
from pathlib import Path

from measure import machine, measure, print_table

from rackvet_sim.fabric import fat_tree

RACKVET = Path(sysconfig.get_path("scripts")) / "rackvet"
RAILS = [f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)]
SIZES = (32, 512, 1024, 2048)
MOST_SECONDS, MOST_MEGABYTES = 5, 300  # at 1,024 nodes


def judge(nodes, folder):
    fabric = fat_tree([f"dgx{number:04}" for number in range(1, nodes + 1)], RAILS)
    fabric.swap(("dgx0005 mlx5_3", 1), ("dgx0005 mlx5_4", 1))
    sweep = folder / "sweep.txt"
    sweep.write_text(fabric.ibnetdiscover())
    cost = measure(RACKVET, "inspect", f"ibnetdiscover={sweep}")
    assert "two cables are swapped" in cost.output, cost.output
    return len(fabric.peers) // 2, cost


def main():
    with tempfile.TemporaryDirectory() as folder:
        costs = {nodes: judge(nodes, Path(folder)) for nodes in SIZES}
    fewest, start = costs[SIZES[0]]
    rows = [
        [
            f"{nodes:,}",
            f"{cables:,}",
            f"{cost.cpu:.1f} s",
            f"{cost.megabytes:.0f} MB",
            f"{1e6 * (cost.cpu - start.cpu) / (cables - fewest):.0f} µs" if cables > fewest else "",
        ]
        for nodes, (cables, cost) in costs.items()
    ]
    print(machine(), end="\n\n")
    print_table(["Nodes", "Cables", "CPU", "Memory", "CPU for each further cable"], rows)
    _, cost = costs[1024]
    assert cost.cpu < MOST_SECONDS
    assert cost.megabytes < MOST_MEGABYTES


if __name__ == "__main__":
    main()
