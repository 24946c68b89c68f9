import http.client
import os
import signal
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import GOALROOM, need

expect.set_options(timeout=30_000)


class Served:
    """`goalroom dashboard`, running in a project."""

    def __init__(self, project, *options):
        self.process = subprocess.Popen(
            [*GOALROOM, "dashboard", *map(str, options)],
            cwd=project.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        project.stack.enter_context(self.process)
        project.stack.callback(self.process.kill)
        self.first_line = self.process.stdout.readline()
        self.link = self.first_line.split()[-1]
        self.address, _, self.token = self.link.partition("?token=")
        assert self.token, self.first_line + self.process.stdout.read()
        self.port = urlsplit(self.link).port

    def request(self, path, body=None, tls=None, **headers):
        to = {"host": "127.0.0.1", "port": self.port}
        connection = (
            http.client.HTTPSConnection(**to, context=tls) if tls else http.client.HTTPConnection(**to)
        )
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, text=response.read().decode())
        finally:
            connection.close()

    def stop(self):
        """As Ctrl-C does. Gives all that it printed after its link."""
        self.process.send_signal(signal.SIGINT)
        return self.process.communicate()[0]


@pytest.fixture
def serve(project):
    return lambda *options: Served(project, *options)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("home"))}
    program = need("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, env=env) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    """A tab. An error in the page's script, or a breach of its content policy, fails the test."""
    errors = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda said: "Content Security" in said.text and errors.append(said.text))
        yield page
    assert errors == []
