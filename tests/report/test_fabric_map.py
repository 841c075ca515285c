from rackvet.report.fabric_map import cable_work, unit_rows


def optic(status, summary, observed):
    row = {"node": "dgx02", "component": {"kind": "optic", "name": "mlx5_3"}, "silenced": False}
    return row | {"status": status, "summary": summary, "observed": observed}


def test_a_faulty_optic_is_one_job_and_is_marked_on_its_leaf():
    report = {
        "fabric_units": [{"name": "unit 1", "hosts": ["dgx01", "dgx02"], "leaves": {"mlx5_0": "a", "mlx5_3": "b"}}],
        "results": [optic("warn", "hot", "68 C"), optic("fail", "dim", "-9 dBm"), optic("unknown", "unread", None)],
    }
    assert [job["task"] for job in cable_work(report)] == ["check the optic of dgx02 mlx5_3: hot: 68 C; dim: -9 dBm"]
    (unit,) = unit_rows(report)
    assert [(cell.status, cell.ticks, cell.jobs) for cell in unit.cells] == [
        ("pass", {}, []),
        ("fail", {1: "fail"}, [1]),
    ]
