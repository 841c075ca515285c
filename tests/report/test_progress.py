from rackvet.report import progress
from tests.support.required import wait_until


def test_a_log_gets_each_nodes_stage_and_the_time_left(monkeypatch):
    logged = []
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    stages = progress.Stages()
    stages.note("dgx01", "gpu.burn (5 of 9)", 3000)
    stages.note("dgx02", "gpu.burn (5 of 9)", 3620)
    stages.note("dgx03", "done", None)
    with progress.showing(stages, logged.append, redraw=False):
        wait_until(lambda: logged, "a line is logged")
    assert logged == ["dgx[01-02]: gpu.burn (5 of 9), at most 60 min left; dgx03: done"]
