"""How to start each host against the stage's model, and how its model calls tools."""

import json
import re
import subprocess
from contextlib import suppress

import psutil

from tests.hosts.rig.agent import Agent
from tests.hosts.rig.model import Use
from tests.hosts.rig.stage import kill_family

KEY = "a-dummy-key-for-the-scripted-model"


class Host:
    name: str
    flags = ()
    headless = ()
    alone = ()
    """Spares a test the daemon, which is slow to start."""

    def __init__(self, stage):
        self.stage = stage
        self.program = str(stage.bin / self.name)

    def wire(self, *options):
        self.stage.goalroom("init", "--host", self.name, *options)
        self.trust()
        return self

    def trust(self):
        """Record what a user would accept in the host's dialogs. Call it after `goalroom init`."""

    def is_busy(self, screen):
        return bool(re.search("esc to interrupt|[\u2801-\u28ff]", screen))

    def agent(self, name):
        """The model's side of a session that something else starts."""
        return Agent(self, name)

    def start(self, name, *arguments, headless=False, cwd=None):
        """Open a session with a first prompt. Its model is the agent that comes back."""
        mode = self.headless if headless else ()
        command = (self.program, *mode, *arguments, *self.flags, f"Begin, <<{name}>>")
        return Agent(self, name, self.stage.open(*command, cwd=cwd))


class Claude(Host):
    name = "claude"
    flags = ("--permission-mode", "acceptEdits")
    headless = ("--print",)
    resume = ("--continue",)
    clear = "/clear"

    def __init__(self, stage):
        super().__init__(stage)
        stage.env |= {
            "ANTHROPIC_BASE_URL": stage.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_TMPDIR": stage.env["TMPDIR"],
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def trust(self):
        accepted = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(self.stage.repo): {"hasTrustDialogAccepted": True}},
        }
        allowed = {"enabledMcpjsonServers": ["goalroom"], "permissions": {"allow": ["Bash", "mcp__goalroom"]}}
        self.stage.put(self.stage.home / ".claude.json", accepted)
        self.stage.put(self.stage.home / ".claude/settings.json", allowed)

    def tool(self, name, arguments):
        return Use(f"mcp__goalroom__{name}", arguments)

    def shell(self, command):
        return Use("Bash", {"command": command})

    def write(self, path, text):
        return Use("Write", {"file_path": str(self.stage.repo / path), "content": text})

    def spawn(self, prompt):
        return [Use("Agent", {"description": "Help", "prompt": prompt, "run_in_background": False})]


class Codex(Host):
    name = "codex"
    headless = ("exec",)
    alone = ("--no-daemon",)
    resume = ("resume", "--last")
    clear = "/clear"

    def __init__(self, stage):
        super().__init__(stage)
        stage.env["SCRIPTED_KEY"] = KEY
        self.config = stage.home / ".codex/config.toml"
        self.settings = f"""
            model_provider = "scripted"
            chatgpt_base_url = "{stage.model.url}"
            approval_policy = "never"
            sandbox_mode = "workspace-write"
            sandbox_workspace_write.exclude_slash_tmp = true
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{ plugins = false, apps = false, daemon_updates = false }}
            [model_providers.scripted]
            name = "scripted"
            base_url = "{stage.model.url}/v1"
            env_key = "SCRIPTED_KEY"
            wire_api = "responses"
        """
        stage.put(self.config, self.settings)
        stage.cleanups.append(self.stop_daemon)

    def trust(self):
        trusted = f'{self.settings}\n[projects."{self.stage.repo}"]\ntrust_level = "trusted"\n'
        self.stage.put(self.config, trusted)
        for hook in self._hooks():
            trusted += f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n'
        self.stage.put(self.config, trusted)

    def _hooks(self):
        calls = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "tests", "version": "1"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.stage.repo)]}},
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            [self.program, "app-server"], cwd=self.stage.repo, env=self.stage.env, text=True, **pipes
        ) as server:
            print(*map(json.dumps, calls), sep="\n", file=server.stdin, flush=True)
            reply = next(message for message in map(json.loads, server.stdout) if message.get("id") == 2)
        (listing,) = reply["result"]["data"]
        assert not listing["warnings"] + listing["errors"], listing
        return listing["hooks"]

    def stop_daemon(self):
        for file in self.stage.home.glob(".codex/app-server-daemon/*.pid"):
            with suppress(psutil.NoSuchProcess):
                daemon = psutil.Process(json.loads(file.read_text())["pid"])
                if daemon.exe().startswith(str(self.stage.home)):
                    kill_family(daemon)

    def tool(self, name, arguments):
        call = f"await tools.mcp__goalroom__{name}({json.dumps(arguments)})"
        return Use("exec", f"const result = {call}; text(result.structuredContent ?? result)")

    def shell(self, command):
        return Use("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))")

    def write(self, path, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
        return Use("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")

    def spawn(self, prompt):
        task = {"task_name": "helper", "message": prompt, "fork_turns": "none"}
        wait = {"timeout_ms": 60_000}
        return [Use("spawn_agent", task, "collaboration"), Use("wait_agent", wait, "collaboration")]


class Pi(Host):
    name = "pi"
    flags = ("--approve",)
    headless = ("--print",)
    resume = ("--continue",)
    clear = "/new"

    def __init__(self, stage):
        super().__init__(stage)
        stage.env |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
        provider = {"baseUrl": stage.model.url, "api": "anthropic-messages", "apiKey": KEY}
        models = {"providers": {"scripted": {**provider, "models": [{"id": "scripted"}]}}}
        chosen = {"defaultProvider": "scripted", "defaultModel": "scripted"}
        stage.put(stage.home / ".pi/agent/models.json", models)
        stage.put(stage.home / ".pi/agent/settings.json", {**chosen, "compaction": {"keepRecentTokens": 1}})

    def tool(self, name, arguments):
        return Use(name, arguments)

    def shell(self, command):
        return Use("bash", {"command": command})

    def write(self, path, text):
        return Use("write", {"path": path, "content": text})


HOSTS = {host.name: host for host in (Claude, Codex, Pi)}
