"""Made-up output of the ib-sysfs probe."""

ACTIVE = ("4: ACTIVE", "5: LinkUp")
INIT = ("2: INIT", "5: LinkUp")
DOWN = ("1: DOWN", "2: Polling")


def adapter(number, *, state=ACTIVE, rate=400, layer="InfiniBand", address=None, **counters):
    """The lines of mlx5_NUMBER, on a card of its own unless the address says otherwise."""
    port = {"state": state[0], "phys_state": state[1], "link_layer": layer, "rate": f"{rate} Gb/sec (4X NDR)"}
    port |= {f"counters/{name}": count for name, count in counters.items()}
    files = {"address": address or f"0000:{number + 16:02x}:00.0"} | {f"ports/1/{key}": port[key] for key in port}
    return "".join(f"class/infiniband/mlx5_{number}/{file}:{value}\n" for file, value in files.items())


def sysfs(*adapters):
    return f"begin\n{''.join(adapters)}end\n"
