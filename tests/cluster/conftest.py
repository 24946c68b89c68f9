import pytest

from tests.cluster.postgres import SETTING, Proxy
from tests.messages.servers import NatsServer


@pytest.fixture
def engine(scratch, postgres, monkeypatch):
    monkeypatch.setenv(SETTING, postgres.url())
    return "postgres"


@pytest.fixture
def proxy(engine, postgres, monkeypatch):
    """Sessions opened from now on reach the server through it."""
    with Proxy(postgres) as proxy:
        monkeypatch.setenv(SETTING, postgres.url(port=proxy.port))
        yield proxy


@pytest.fixture
def clone(project, scratch):
    """Makes another clone of the project's repository."""

    def make(name="clone", *options):
        project.git("clone", "-q", *options, project.root.as_uri(), scratch / name)
        return scratch / name

    return make


@pytest.fixture
def nats(scratch, monkeypatch):
    server = NatsServer(scratch / "nats")
    monkeypatch.setenv("GOALROOM_NATS_URL", server.url)
    yield server
    server.stop()
