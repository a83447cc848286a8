"""What a trial's nodes share: a database behind proxies, or three servers that fail over."""

from contextlib import ExitStack

from tests.support.daemon import eventually
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy

QUORUM = "ANY 1 (a, b, c)"

# A commit that stores events waits here, with its position taken, while its node is in `gate`.
_GATE = (
    "CREATE TABLE public.gate (connection_name text)",
    """CREATE FUNCTION public.wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE current_setting('application_name') IN (TABLE public.gate) LOOP
            PERFORM pg_sleep(0.02);
        END LOOP;
        RETURN NEW;
    END $$""",
    """CREATE TRIGGER gate BEFORE INSERT ON eventd.batch
        FOR EACH ROW EXECUTE FUNCTION public.wait_at_gate()""",
)
_AT_GATE = """
    SELECT count(*) FROM pg_stat_activity
    WHERE wait_event = 'PgSleep' AND application_name IN (TABLE public.gate)
"""


class Database(ExitStack):
    """A new database on a running server. Each node reaches it through a proxy of its own."""

    def __init__(self, server):
        super().__init__()
        self.primary = server
        self.url = server.create_database()
        self.callback(lambda: self.primary.running and self.primary.drop_database(self.url))

    def way_in(self):
        """A URL for one node, and the proxy that it leads through."""
        proxy = self.enter_context(Proxy(self.primary.port))
        return self.primary.url(self.url, proxy.port), proxy

    def value(self, statement, *arguments, **options):
        return self.primary.value(statement, *arguments, database=self.url, **options)

    def has_node(self, node_id):
        return self.value("SELECT count(*) FROM eventd.node WHERE id::text = $1", node_id)

    def add_gate(self):
        for statement in _GATE:
            self.value(statement)

    def stop_a_commit(self, node):
        """Returns when one of the node's commits is half done. `open_gate` lets it go on."""
        # By its directory: the node may have a new id, and cannot be asked while it is held up.
        close = "INSERT INTO gate SELECT connection_name FROM eventd.node WHERE home = $1"
        home = eventually(
            lambda: self.value("SELECT home FROM eventd.node WHERE id::text = $1", node.id)
        )
        eventually(lambda: self.value(close, home) or self.value(_AT_GATE))

    def open_gate(self):
        self.value("DELETE FROM gate")

    def rewrite(self, routine, old, new):
        """Changes one of eventd's routines, in this database alone."""
        text = self.value("SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname = $1", routine)
        assert text.count(old) == 1, f"{routine} no longer has {old!r} once; update the trial"
        schema = self.value(
            "SELECT pronamespace::regnamespace::text FROM pg_proc WHERE proname = $1", routine
        )
        self.value(
            f"DO $do$ BEGIN SET LOCAL search_path = {schema}, eventd; "
            f"EXECUTE $text${text.replace(old, new)}$text$; END $do$"
        )


class ReplicatedDatabase(Database):
    """A primary and two standbys, which stream through `link`. Nodes are given all three."""

    def __init__(self, quorum=QUORUM):
        with ExitStack() as stack:
            super().__init__(first := stack.enter_context(Postgres(name="a")))
            self.link = stack.enter_context(Proxy(first.port))
            self.servers = [first, *(first.standby(name, self.link.port) for name in "bc")]
            self._quorum = quorum
            first.require_standbys(quorum)
            self.push(stack.pop_all())  # The servers go first, and the database with them.

    def way_in(self):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in self.servers)
        return self.url.replace(f"127.0.0.1:{self.servers[0].port}", hosts), None

    def cancel_waits(self):
        """Makes the commits that wait for a standby report success. Returns how many did."""
        waiting = "pg_stat_activity WHERE wait_event = 'SyncRep'"
        return self.value(f"SELECT count(pg_cancel_backend(pid)) FROM {waiting}")

    def promote(self):
        """Replaces a primary that is dead or frozen with the standby that is further ahead."""
        self.link.reset()
        standbys = [server for server in self.servers if server is not self.primary]
        other, self.primary = sorted(standbys, key=Postgres.wal_position)
        self.primary.promote(self._quorum)
        self.link.retarget(self.primary.port)
        self.link.reset()
        self.link.heal()
        other.follow(self.primary, self.link.port)

    def bring_back(self, old_primary):
        old_primary.follow(self.primary, self.link.port)
