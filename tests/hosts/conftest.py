from contextlib import closing

import pytest

from tests.hosts.rig.hosts import HOSTS
from tests.hosts.rig.stage import Stage
from tests.support import CHECK


@pytest.fixture
def stage():
    with closing(Stage()) as stage:
        stage.put("check.sh", "test -s app.txt\n")
        stage.commit()
        yield stage


@pytest.fixture
def wire(stage):
    """Runs `goalroom init` for a host, and accepts the host's dialogs as its user would."""
    return lambda name: HOSTS[name](stage).wire("--check", CHECK)


@pytest.fixture(params=HOSTS)
def host(request, wire):
    return wire(request.param)
