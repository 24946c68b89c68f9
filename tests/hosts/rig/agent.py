"""The model's side of one session, played by the test one step at a time."""

import json
import queue
import re

from tests.hosts.rig.stage import PATIENCE_S, until


class Agent:
    def __init__(self, host, name, terminal=None):
        self.host = host
        self.name = name
        self.terminal = terminal
        self.requests = host.stage.model.waiting[name]
        self._open = None

    @property
    def request(self):
        """The request that awaits an answer. Waits for the host to send one."""
        if self._open is None:
            try:
                self._open = self.requests.get(timeout=PATIENCE_S)
            except queue.Empty:
                raise AssertionError(f"{self.name} was not asked.\n{self.host.stage.screens()}") from None
        return self._open

    @property
    def heard(self):
        """What is new to the model in that request."""
        return self.request.news

    @property
    def asked(self):
        return self._open is not None or not self.requests.empty()

    def answer(self, answer):
        """Text ends the turn, a `Use` calls a tool, and a number is an HTTP error."""
        self.request.answers.put(answer)
        self._open = None

    def use(self, use):
        self.answer(use)
        return self.heard

    def call(self, tool, /, **arguments):
        """Call a Goalroom tool; returns the object that the model reads."""
        heard = self.use(self.host.tool(tool, arguments))
        if refusal := re.search(r"^error (\w+): ", heard, re.MULTILINE):  # Claude Code shows an error's text.
            return {"status": "error", "code": refusal[1]}
        assert '{"' in heard, heard
        return json.JSONDecoder().raw_decode(heard, heard.index('{"'))[0]

    def shell(self, command):
        return self.use(self.host.shell(command))

    def write(self, path, text):
        return self.use(self.host.write(path, text))

    def spawn(self, name):
        """Start a subagent and wait for it. This agent is asked again when the subagent has answered."""
        for use in self.host.spawn(f"Help, <<{name}>>"):
            self.answer(use)
        return Agent(self.host, name)

    def rests(self, text="Done."):
        """End the turn, and see the host let it end."""
        self.answer(text)
        self.terminal.shows(text)
        until(
            lambda: self.asked or not self.host.is_busy(self.terminal.visible), lambda: self.terminal.screen
        )
        assert not self.asked, self.heard

    def prompt(self, text="Go on"):
        """The user types a line."""
        self.terminal.enter(f"{text}, <<{self.name}>>")
