"""Real hosts hand both settings to their server."""

from contextlib import closing

import pytest

from tests.cluster.postgres import SETTING
from tests.hosts.rig.hosts import HOSTS
from tests.hosts.rig.stage import Stage
from tests.hosts.steps import plan


@pytest.mark.parametrize("name", HOSTS)
def test_an_agent_works_on_the_services_that_its_terminal_names(postgres, nats, name):
    with closing(Stage()) as stage:
        stage.env |= {SETTING: postgres.url(f"project=hosted-{name}"), "GOALROOM_NATS_URL": nats.url}
        seat = plan(HOSTS[name](stage).wire().start("lead", headless=True), "Write app.txt")
        # The user's ping goes through NATS alone.
        [peer] = stage.call("get_peers")["peers"]
        assert (peer["seat"], peer["presence"]) == (seat, "online")
    assert postgres.sql(f'SELECT owner FROM "goalroom_hosted-{name}".goals') == [(seat,)]
