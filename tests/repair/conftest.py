import pytest

from tests.support.repairing import ToySite


@pytest.fixture
def make_site(tmp_path, monkeypatch):
    return lambda nodes, scheduler="slurm": ToySite(tmp_path, monkeypatch, nodes, scheduler)


@pytest.fixture
def site(make_site):
    return make_site(4)


@pytest.fixture
def scheduler(site):
    return site.fake_scheduler()
