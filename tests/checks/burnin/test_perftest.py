import subprocess

import pytest

from rackvet.api import Blind, Evidence
from rackvet_checks.burnin import perftest
from rackvet_checks.burnin.perftest import Build, parse_build, parse_round, parse_write_bw, round_probe

MIB = 8 * 2**20 / 1e9
TABLE = "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n 1048576 9000 0.00 388.25 0.046\n"


def test_a_table_that_is_cut_gives_no_figure():
    assert parse_write_bw(TABLE) == 388.25
    assert {parse_write_bw(TABLE[:length]) for length in range(len(TABLE))} == {None}


@pytest.mark.parametrize(
    ("login", "address"),
    [("192.0.2.1 5000 192.0.2.9 22", "192.0.2.9"), ("127.0.0.1 5000 127.0.0.1 22", None), ("", None)],
)
def test_the_address_for_partners_comes_from_the_login(login, address):
    assert parse_build(Evidence("", f"{login}\n --report_gbits\n")) == Build(False, False, address)


def _round(*scripts):
    probe = round_probe({rail: ["sh", "-c", script] for rail, script in enumerate(scripts)})
    return subprocess.run(["sh", "-c", probe.command], capture_output=True, text=True, timeout=100).stdout


def test_a_client_waits_for_its_server_and_an_error_spoils_only_its_rail(tmp_path):
    late = f'[ -e {tmp_path}/up ] || {{ touch {tmp_path}/up; echo "Couldn\'t connect to n1:18515"; exit 1; }}'
    output = _round(f"{late}; echo '{TABLE}'", f"echo '{TABLE}'; echo ' Completion with error at client'; exit 17")
    first, second = parse_round(Evidence("", output)).values()
    assert (first.gbps, second.gbps, second.link_broke) == (388.25, None, True)
    with pytest.raises(Blind):
        parse_round(Evidence("", output[:-4]))


def test_a_server_whose_client_never_comes_is_ended(monkeypatch):
    hasty = perftest._RUN_RAIL.replace(f"+ {perftest.START_SECONDS} ", "").replace(f"* {perftest.RAIL_SECONDS}", "")
    monkeypatch.setattr(perftest, "_RUN_RAIL", hasty)
    assert parse_round(Evidence("", _round("exec sleep 600")))[0].error == "ib_write_bw timed out"
