import click

from rackvet.cli.options import choice_options, config_option, pairs, site_settings
from rackvet.cli.output import Output, report_options
from rackvet.model.choices import Choices


def _files(context: click.Context, parameter: click.Parameter, written: tuple[str, ...]) -> dict[str, str]:
    files = {name.lower(): path for name, path in pairs(context, parameter, written).items()}
    if len(files) < len(written) or list(files.values()).count("-") > 1:
        raise click.BadParameter("give each probe one file, and - to one probe at most")
    return files


@click.command("inspect")
@click.argument("inputs", metavar="PROBE=FILE...", nargs=-1, required=True, callback=_files)
@click.option("--runbook", help="Take the checks and their parameters from here, not from the audit and the plugins.")
@choice_options
@report_options
@config_option
def command(inputs: dict[str, str], runbook: str | None, choices: Choices, output: Output) -> int:
    """Judge saved output, such as the files on a ticket.

    Runs each check that the files are enough for. A FILE of - is stdin.

    \b
    Probes, among others:
      nvidia-smi     nvidia-smi -q -x        kernel-log  dmesg or journalctl -k
      nvlink-status  nvidia-smi nvlink -s    dcgm-diag   dcgmi diag -r N -j
      nvidia-topo    nvidia-smi topo -m      smartctl    smartctl -a -j DEVICE
      nccl-tests     all_reduce_perf         gpu-burn    gpu_burn SECONDS

    \b
    Examples:
      rackvet inspect kernel-log=dmesg.txt nvidia-smi=smi.xml --profile dgx-h100
      sudo dmesg | rackvet inspect kernel-log=-
    """
    from rackvet.engine.inspection import inspect_files

    return output.deliver(inspect_files(inputs, runbook, choices, site_settings()))
