"""A real PostgreSQL server on loopback, made from the programs that this machine has."""

import asyncio
import base64
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psycopg

KEY = base64.urlsafe_b64encode(b"a dummy key of thirty-two bytes.").decode()
POOLER = """[databases]
* = host=127.0.0.1 port={server} user=tendril
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
log_connections = 0
log_disconnections = 0
"""


def on_postgres(url):
    """Gives the settings that put a bot on this database."""
    return {"database_url": url, "secret_key": KEY}


def programs():
    """Gives the folder of the server's programs, or None. Debian keeps them off the PATH."""
    on_path = shutil.which("initdb")
    if on_path:
        return Path(on_path).parent
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Postgres:
    def __init__(self):
        assert programs(), "These tests need PostgreSQL's initdb. `make test-outside` installs it."
        self._folder = Path(tempfile.mkdtemp(prefix="tendril-postgres-"))
        self._numbers = itertools.count()
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.port = free_port()

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=tendril", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    @asynccontextmanager
    async def away(self):
        await asyncio.to_thread(self.stop)
        try:
            yield
        finally:
            await asyncio.to_thread(self.start)

    @contextmanager
    def pooled(self, url):
        """Gives a URL that reaches the same database through pgbouncer in transaction mode."""
        assert pgbouncer(), "This test needs pgbouncer. `make test-outside` installs it."
        port = free_port()
        settings = self._folder / f"pgbouncer-{port}.ini"
        settings.write_text(POOLER.format(server=self.port, port=port))
        command = [pgbouncer(), settings]
        with subprocess.Popen(command, user=self._user, stderr=subprocess.PIPE, text=True) as pooler:
            try:
                assert any("process up" in line for line in pooler.stderr)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def new_database(self):
        """Gives the URL of an empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://tendril@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    raise SystemExit(not (programs() and pgbouncer()))
