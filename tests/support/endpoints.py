"""Crowds of endpoints, which take minutes to make one call at a time."""

import json
import sqlite3
from contextlib import closing

from eventd.config.endpoints import new_secret
from eventd.core.model import DEFAULT_BUS, Route
from eventd.core.resources import Endpoint
from eventd.store.sqlite import resources


def restart_with_endpoints(daemon, definitions):
    """Write each name, URL and pattern into a daemon's SQLite store, as `put` would have."""
    assert daemon.stop() == 0
    with closing(sqlite3.connect(daemon.data_dir / "eventd.db")) as database, database:
        for name, url, pattern in definitions:
            endpoint = Endpoint(
                name=name,
                bus=DEFAULT_BUS,
                pattern=json.dumps(pattern),
                routes=(Route(target=name, rule=name, bus=DEFAULT_BUS),),
                url=url,
                secret=new_secret(),
            )
            resources.save(database, endpoint)
    daemon.start()
