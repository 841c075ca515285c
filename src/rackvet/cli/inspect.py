import re
from pathlib import Path

import click

from rackvet.cli.options import choice_options, config_option, site_settings
from rackvet.cli.output import Output, report_options
from rackvet.model.choices import Choices

Inputs = list[tuple[str | None, str]]


def _inputs(context: click.Context, parameter: click.Parameter, written: tuple[str, ...]) -> Inputs:
    inputs: Inputs = []
    for word in written:
        named = None if Path(word).exists() else re.fullmatch(r" *([\w.:-]+) *=(.+)", word)
        inputs.append((named[1].lower(), named[2]) if named else (None, word))
    probes = [probe for probe, _ in inputs if probe]
    if len(set(probes)) < len(probes) or [path for _, path in inputs].count("-") > 1:
        raise click.BadParameter("give each probe one file, and - once at most")
    return list(dict.fromkeys(inputs))


@click.command("inspect")
@click.argument("inputs", metavar="FILE|PROBE=FILE...", nargs=-1, required=True, callback=_inputs)
@click.option("--runbook", help="Use this runbook's checks and parameters, in place of the audit's.")
@choice_options
@report_options
@config_option
def command(inputs: Inputs, runbook: str | None, choices: Choices, output: Output) -> int:
    """Judge saved or pasted output, such as the files on a ticket.

    It recognises a file by its content, and runs each check for which the files have enough. A FILE may be a paste of
    several commands, a job's log, a bug report, a sosreport, a folder, or - for stdin.

    \b
    If it mistakes a file, write PROBE=FILE. These are the commonest probes:
      nvidia-smi     nvidia-smi, -q or -q -x  kernel-log  dmesg or journalctl -k
      nvlink-status  nvidia-smi nvlink -s     dcgm-diag   dcgmi diag -r N
      nvidia-topo    nvidia-smi topo -m       ib-sysfs    ibstat or ibstatus
      nccl-tests     all_reduce_perf          gpu-burn    gpu_burn SECONDS
      ipmi-sdr       ipmitool sdr elist       smartctl    smartctl -a -j DEVICE

    \b
    Examples:
      rackvet inspect ticket.txt nvidia-bug-report.log.gz --profile dgx-h100
      clush -w 'dgx[01-32]' ibstat | rackvet inspect -
      sudo dmesg | rackvet inspect kernel-log=-
    """
    from rackvet.engine.inspection import inspect_files

    return output.deliver(inspect_files(inputs, runbook, choices, site_settings()))
