"""A real PostgreSQL server of the test's own, and a proxy that cuts connections to it."""

import glob
import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support import OUTER_ENV, need, until

PASSWORD = "password-5e0d94a1c7"
SETTING = "GOALROOM_DATABASE_URL"
MEMORY = "/dev/shm"


def program(name):
    return need(
        name, os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), OUTER_ENV["PATH"], "/usr/sbin"])
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def has_memory():
    """Each project is a hundred small files, which a disk is slow to make and to delete."""
    return os.path.isdir(MEMORY) and shutil.disk_usage(MEMORY).free > 4 << 30


def hand_over(folder):
    """The prefix that runs a program as the folder's owner. The servers refuse to be root."""
    if os.geteuid():
        return []
    user = pwd.getpwnam("nobody")
    for path in folder, *folder.iterdir():
        os.chown(path, user.pw_uid, user.pw_gid)
    return [
        need("setpriv"),
        f"--reuid={user.pw_uid}",
        f"--regid={user.pw_gid}",
        "--clear-groups",
        "--pdeathsig=QUIT",
    ]


class PostgresServer:
    """Its locale sorts as English does, not by bytes, and its user `goalroom` has no special rights.

    `inside` is a command prefix that enters a network namespace. `tls` is a certificate and its key.
    """

    def __init__(self, *, host="127.0.0.1", inside=(), tls=None, in_memory=False, **settings):
        self.host, self.port, self._inside = host, free_port(), list(inside)
        self.process = None
        initdb = program("initdb")
        self.folder = Path(
            tempfile.mkdtemp(prefix="grpg", dir=MEMORY if in_memory and has_memory() else "/tmp")
        )
        self.data, self.log = self.folder / "data", self.folder / "log"
        self._output = self.log.open("ab")
        self._settings = {"listen_addresses": host, "unix_socket_directories": self.folder, **settings}
        if tls:
            certificate, key = (shutil.copy(file, self.folder) for file in tls)
            self._settings |= {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key}
        self._as_owner = hand_over(self.folder)
        options = "-U admin -A trust -E UTF8 --no-sync --locale=C --locale-provider=icu --icu-locale=en-US"
        subprocess.run([*self._as_owner, initdb, *options.split(), self.data], check=True, **self._launch())
        rules = "local all admin trust\nhost all trusted all trust\nhost all all all scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        self.start()
        self.sql(f"SET log_statement = none; CREATE USER goalroom PASSWORD '{PASSWORD}'", database="postgres")
        self.sql("CREATE DATABASE goalroom OWNER goalroom", database="postgres")

    def url(self, query="", *, port=None):
        return f"postgresql://goalroom:{PASSWORD}@{self.host}:{port or self.port}/goalroom?{query}".rstrip(
            "?"
        )

    def admin(self, database="goalroom"):
        where = {"host": str(self.folder), "port": self.port, "dbname": database}
        return psycopg.connect(**where, user="admin", autocommit=True)

    def sql(self, text, parameters=None, *, database="goalroom"):
        with self.admin(database) as connection:
            for statement in text.split("; "):
                cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        settings = [f"--{name}={value}" for name, value in {"port": self.port, **self._settings}.items()]
        argv = [*self._inside, *self._as_owner, program("postgres"), "-D", self.data, *settings]
        self.process = subprocess.Popen(argv, **self._launch())
        until(self._is_ready, 120)

    def crash(self):
        """Every server process exits at once, with no checkpoint. The next start replays the WAL."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.crash()
        self._output.close()
        shutil.rmtree(self.folder)

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(psycopg.OperationalError), self.admin("postgres"):
            return True
        return False

    def _launch(self):
        return {
            "cwd": self.folder,
            "env": {"PATH": OUTER_ENV["PATH"]},
            "stdout": self._output,
            "stderr": self._output,
        }


class Proxy:
    """Passes bytes to a server on loopback. `cut_commit` breaks the connection of the next write."""

    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.is_down = self.is_silent = False
        self.cuts = 0
        self._cut = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_commit(self, *, arrives, stay_down=False):
        self._cut = arrives, stay_down

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.is_down = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        has_event = False
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server.port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)) or self.is_down:
                    return
                has_event = has_event or (source is client and self._cut and b'"puts"' in data)
                if has_event and source is client and b"COMMIT\0" in data:
                    (arrives, self.is_down), self._cut = self._cut, None
                    self.cuts += 1
                    if arrives:
                        server.sendall(data)
                        server.recv(1 << 16)
                    return
                if not self.is_silent:
                    (server if source is client else client).sendall(data)
