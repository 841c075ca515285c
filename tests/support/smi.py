"""nvidia-smi reports for tests: the simulator's, with single elements changed."""

from functools import cache
from pathlib import Path
from xml.etree.ElementTree import SubElement, fromstring, tostring

from rackvet_sim.node import SimNode
from rackvet_sim.parts.gpu.smi import smi_xml
from tests.support.judging import view


@cache
def healthy_report(profile="dgx-h100"):
    return smi_xml(SimNode(Path("dgx01"), 1, profile, {}, 0))


def report(changes=None, *, model="dgx-h100", gpus=8, on=(0,)):
    """`changes` maps a path below the GPUs `on` to its new text or children, or to None to remove it."""
    log = fromstring(healthy_report(model))
    for extra in log.findall("gpu")[gpus:]:
        log.remove(extra)
    listed = log.findall("gpu")
    log.find("attached_gpus").text = str(len(listed))
    for index in on:
        for path, content in (changes or {}).items():
            _change(listed[index], path, content)
    return tostring(log, encoding="unicode")


def _change(parent, path, content):
    tag, _, below = path.partition("/")
    element = SubElement(parent, tag) if parent.find(tag) is None else parent.find(tag)
    if below:
        _change(element, below, content)
    elif content is None:
        parent.remove(element)
    else:
        new = fromstring(f"<new>{content}</new>")
        element[:], element.text = list(new), new.text


def node_with(changes=None, *, profile="dgx-h100", **options):
    return view({"nvidia-smi": report(changes, **options)}, profile=profile)


def bus(gpus):
    """The output of the PCI probe for the first so many of the simulator's GPUs."""
    rows = (f"0x030200 0x10de 0x2330 /sys/devices/0000:{0x14 + 0x18 * index:02x}:00.0\n" for index in range(gpus))
    return "".join(rows) + "end\n"


def verdicts(results):
    """Such as "pass" or "fail reset-gpu", in one string."""
    acted_on = ("warn", "fail")
    words = {f"{r.status.value} {r.action.value}" if r.status in acted_on else r.status.value for r in results}
    return ", ".join(sorted(words))
