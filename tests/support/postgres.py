"""Real PostgreSQL servers on loopback, with standbys and the faults that trials need."""

import asyncio
import atexit
import functools
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from tests.support.daemon import eventually

OLDEST_VERSION = 15
DEFAULTS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "lc_messages": "C",
    "max_connections": 200,
    # A copied or crashed server starts with one sync, not one for each file.
    "recovery_init_sync_method": "syncfs",
    # A standby that was cut off can catch up, and looks for its primary again at once.
    "wal_keep_size": "512MB",
    "wal_retrieve_retry_interval": "50ms",
}
ACCESS = """\
host all,replication postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""
STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
# What a standby logs when its own WAL cannot lead to its primary's.
DIVERGED = re.compile("forked off|is not a child of|has already been removed|is behind recovery")
# The keeper reads the server's process id, anew at each start and stop. Its input ends when this
# process does, however that happens, and it then ends the server and removes the directory.
KEEPER = """
while read -r line; do server=$line; done
if [ -n "$server" ] && kill -QUIT "$server"; then
  kill -CONT "$server"
  for _ in $(seq 100); do [ -e "$1/data/postmaster.pid" ] && sleep 0.1; done
fi
rm -rf "$1"
"""


@functools.cache
def programs():
    """The directory of PATH's PostgreSQL if that is new enough, else of Debian's newest."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=_version, reverse=True)
    for initdb in on_path + debian:
        if _version(initdb) >= OLDEST_VERSION:
            return initdb.parent
    raise RuntimeError(
        f"found no PostgreSQL {OLDEST_VERSION} or later; install it and put its initdb on PATH, "
        "or run `source scripts/postgres.sh && use_postgres`"
    )


def _version(program):
    text = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return int(match[1]) if (match := re.search(r"\) (\d+)", text)) else 0


def _unprivileged():
    """Popen's options for PostgreSQL's programs, which refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _stat(pid):
    """The fields of /proc/PID/stat from the state on, or none if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def _database_of(name_or_url):
    return urlsplit(name_or_url).path.lstrip("/")


class Server:
    """A running server, known by the URL of a role that may create databases."""

    def __init__(self, url):
        self._url = urlsplit(url)

    def url(self, database=None, port=None):
        """`database` is a name or a URL. `port` is a proxy's, to go through it."""
        user, at, _ = self._url.netloc.rpartition("@")
        place = f"{user}{at}127.0.0.1:{port}" if port else self._url.netloc
        path = f"/{_database_of(database)}" if database else self._url.path
        query = f"?{self._url.query}" if self._url.query else ""
        return f"{self._url.scheme}://{place}{path}{query}"

    def sql(self, statement, *arguments, database=None, timeout_s=60):
        """The rows of one statement, run on a connection of its own."""

        async def fetch():
            connection = await asyncpg.connect(self.url(database))
            try:
                return await connection.fetch(statement, *arguments)
            finally:
                connection.terminate()

        # The caller's thread may be running an event loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, asyncio.wait_for(fetch(), timeout_s)).result()

    def value(self, statement, *arguments, **options):
        """The first column of the first row, or None."""
        rows = self.sql(statement, *arguments, **options)
        return rows[0][0] if rows else None

    def create_database(self):
        name = f"eventd_test_{uuid.uuid4().hex[:12]}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE template0")
        return self.url(name)

    def drop_database(self, url):
        self.sql(f'DROP DATABASE IF EXISTS "{_database_of(url)}" WITH (FORCE)')


class Postgres(Server):
    """A server in a directory of its own. Closing it also closes the standbys that it made."""

    def __init__(self, settings=None, name="primary"):
        self.programs = programs()
        self.name = name
        self.settings = DEFAULTS | (settings or {})
        self.process = None
        self._standbys = []
        # Bound but not listening: the port stays ours, and refuses, while the server is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        super().__init__(f"postgresql://postgres@127.0.0.1:{self.port}/postgres?sslmode=disable")
        self.directory = Path(tempfile.mkdtemp(prefix="eventd-postgres-"))
        self.data_dir = self.directory / "data"
        self.log_path = self.directory / "log"
        self.log_path.touch()
        if owner := _unprivileged():
            os.chown(self.directory, owner["user"], owner["group"])
        self._keeper = subprocess.Popen(
            ["sh", "-c", KEEPER, "keeper", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Returns once the server takes queries. It keeps its port and data across restarts."""
        if self.running:
            return self
        if not self.data_dir.exists():
            self._run("initdb", "--username=postgres", "--encoding=UTF8", "--locale=C")
            (self.data_dir / "pg_hba.conf").write_text(ACCESS)
        self._write_settings()
        self.process = self._spawn("postgres")
        self._tell_keeper(self.process.pid)

        def ready():
            assert self.running, self.log()[-3000:]
            with suppress(OSError, asyncpg.CannotConnectNowError):
                return self.sql("SELECT 1")

        eventually(ready)
        return self

    def stop(self, mode="fast"):
        """An "immediate" stop is a crash: there is no checkpoint, and standbys get nothing more."""
        number = STOP_SIGNALS[mode]
        if self.running:
            # A frozen server gets the signal first, so that it does no more work on waking.
            self.process.send_signal(number)
            if mode == "immediate":
                self._signal_children(number)
            self.thaw()
            self.process.wait(90)
        self._tell_keeper("")

    def close(self):
        if self._keeper.stdin.closed:
            return
        for standby in self._standbys:
            standby.close()
        self.stop("immediate")
        self._keeper.kill()
        self._keeper.communicate()
        self._reservation.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    def freeze(self):
        # The postmaster must have stopped before its children are listed, or it could fork more.
        self.process.send_signal(signal.SIGSTOP)
        eventually(lambda: _stat(self.process.pid)[0] == b"T")
        self._signal_children(signal.SIGSTOP)

    def thaw(self):
        self._signal_children(signal.SIGCONT)
        self.process.send_signal(signal.SIGCONT)

    def cpu_seconds(self):
        """User and system time since the last start, of every backend, ended ones included."""
        while True:
            children = self._children()
            stats = [_stat(pid) for pid in [self.process.pid, *children]]
            # A backend that ended meanwhile may have been counted twice, or not at all.
            if children == self._children():
                ticks = sum(int(field) for stat in stats for field in stat[11:15])
                return ticks / os.sysconf("SC_CLK_TCK")

    def log(self, offset=0):
        return self.log_path.read_bytes()[offset:].decode(errors="replace")

    def configure(self, **settings):
        """Changes settings that need no restart, and returns once new connections have them."""
        self.settings |= settings
        self._write_settings()
        loaded = self.value("SELECT pg_conf_load_time()")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.value("SELECT pg_conf_load_time()") != loaded)

    def standby(self, name, upstream_port=None):
        """A streaming copy, with these settings except the required standbys."""
        standby = Postgres(self.settings | {"synchronous_standby_names": ""}, name)
        self._standbys.append(standby)
        standby.follow(self, upstream_port)
        return standby

    def require_standbys(self, names, wait=True):
        """Sets `synchronous_standby_names`. `wait` also waits for enough of them to connect."""
        self.configure(synchronous_standby_names=names)
        # Commits start to wait only when the checkpointer has read the setting.
        self.sql("CHECKPOINT")
        if names and wait:
            needed = int(match[1]) if (match := re.search(r"(\d+)\s*\(", names)) else 1
            counted = (
                "SELECT count(*) FROM pg_stat_replication WHERE sync_state IN ('sync', 'quorum')"
            )
            eventually(lambda: self.value(counted) >= needed)

    def wal_position(self):
        """How far this server's WAL goes. Promote the standby with the greatest."""
        return self.value(
            "SELECT CASE WHEN pg_is_in_recovery()"
            " THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())"
            " ELSE pg_current_wal_flush_lsn() END"
        )

    def promote(self, require_standbys=None):
        """`require_standbys` is in force from the first commit, which waits for a follower."""
        if require_standbys is not None:
            self.require_standbys(require_standbys, wait=False)
        assert self.value("SELECT pg_promote()"), self.log()[-3000:]

    def follow(self, primary, upstream_port=None):
        """Makes this a standby of `primary`, whatever it was, and returns once it streams.

        A running standby is only pointed there. Any other server, or a standby that went further
        than `primary` did, is replaced by a copy.
        """
        port = upstream_port or primary.port
        upstream = f"host=127.0.0.1 port={port} user=postgres application_name={self.name}"
        if self.running and (self.data_dir / "standby.signal").exists():
            offset = self.log_path.stat().st_size
            self.thaw()
            self.configure(primary_conninfo=upstream)
            eventually(lambda: self._streams(primary, port) or DIVERGED.search(self.log(offset)))
            if self._streams(primary, port):
                return
        self.stop("immediate")
        shutil.rmtree(self.data_dir, ignore_errors=True)
        self._run("pg_basebackup", "--checkpoint=fast", "--no-manifest", "-d", primary.url())
        (self.data_dir / "standby.signal").touch()
        self.settings["primary_conninfo"] = upstream
        self.start()
        eventually(lambda: self._streams(primary, port))

    def _streams(self, primary, port):
        timeline = primary.value(
            "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_stat_replication"
            " WHERE application_name = $1 AND state = 'streaming'",
            self.name,
        )
        receiver = "SELECT received_tli FROM pg_stat_wal_receiver WHERE sender_port = $1"
        return timeline and self.value(receiver, port) == int(timeline, 16)

    def _write_settings(self):
        settings = self.settings | {"port": self.port, "cluster_name": self.name}
        quoted = {key: str(value).replace("'", "''") for key, value in settings.items()}
        path = self.data_dir / "postgresql.conf"
        path.write_text("".join(f"{key} = '{value}'\n" for key, value in quoted.items()))

    def _spawn(self, program, *arguments):
        with self.log_path.open("ab") as log:
            try:
                return subprocess.Popen(
                    [self.programs / program, "-D", self.data_dir, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.directory,
                    env={k: v for k, v in os.environ.items() if not k.startswith("PG")},
                    **_unprivileged(),
                )
            except PermissionError as error:
                raise RuntimeError(
                    f"cannot run {self.programs / program}; root runs it as `nobody`, so install "
                    "PostgreSQL where every user can read it"
                ) from error

    def _run(self, program, *arguments):
        """Runs a program that fills the data directory."""
        process = self._spawn(program, "--no-sync", *arguments)
        try:
            assert process.wait(120) == 0, self.log()[-3000:]
        finally:
            process.kill()

    def _tell_keeper(self, pid):
        self._keeper.stdin.write(f"{pid}\n".encode())
        self._keeper.stdin.flush()

    def _children(self):
        """Each child leads a session of its own, so no process group holds them."""
        parent = [str(self.process.pid).encode()]
        pids = [int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()]
        return {pid for pid in pids if _stat(pid)[1:2] == parent}

    def _signal_children(self, number):
        for pid in self._children():
            with suppress(ProcessLookupError):
                os.kill(pid, number)


@functools.cache
def shared_server():
    """This process's server for tests that need only a database, or EVENTD_TEST_POSTGRES."""
    if url := os.environ.get("EVENTD_TEST_POSTGRES"):
        return Server(url)
    server = Postgres({"fsync": "off", "full_page_writes": "off"})  # It is never crashed.
    atexit.register(server.close)
    return server.start()
