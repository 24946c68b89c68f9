"""A real nats-server on loopback."""

import json
import os
import subprocess

from tests.support import need, until

TOKEN = "token-7c1f0b52e9"


class NatsServer:
    def __init__(self, folder, settings=f'authorization {{ token: "{TOKEN}" }}', host="127.0.0.1", inside=()):
        """`inside` is a command prefix that enters a network namespace."""
        self.inside = inside
        self.folder = folder
        self.host = host
        self.settings = settings
        self.port = -1
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    @property
    def url(self):
        return f"nats://{TOKEN}@{self.host}:{self.port}"

    def start(self):
        """The server traces every byte that passes, the worst case for a body or a token."""
        config = self.folder / "nats.conf"
        config.write_text(f'host: "{self.host}"\nport: {self.port}\ntrace: true\n{self.settings}\n')
        command = [
            need("nats-server", f"{os.environ['PATH']}:/usr/sbin"),
            "-c",
            config,
            "--ports_file_dir",
            self.folder,
            "-l",
            self.log,
        ]
        self.process = subprocess.Popen([*self.inside, *command], stderr=subprocess.DEVNULL)
        ports = self.folder / f"nats-server_{self.process.pid}.ports"
        until(lambda: ports.exists() and ports.read_text().endswith("}"))
        self.port = int(json.loads(ports.read_text())["nats"][0].rpartition(":")[2])

    @property
    def log(self):
        return self.folder / "nats.log"

    def stop(self):
        self.process.kill()
        self.process.wait()
