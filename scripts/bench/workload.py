"""A seeded workload: a company that routes the events of its devices, builds and support desks.

Each rule watches one *site* of one kind of event. There are more sites as there are more rules,
so an event matches about as many rules in a large set as in a small one. Some kinds are far
busier than others, and some rules name no detail-type or test two fields of one array element.
"""

import uuid
from random import Random

RULES_PER_SITE = 4
# Source, detail-type, what the site is called, what is measured, and the share of sites.
KINDS = [
    ("plant.sensors", "Reading Taken", "line", "celsius", 8),
    ("plant.sensors", "Sensor Fault", "line", "errors", 2),
    ("fleet.vans", "Trip Ended", "depot", "km", 5),
    ("ci.runner", "Job Finished", "repo", "seconds", 4),
    ("ci.runner", "Job Queued", "repo", "waiting", 2),
    ("desk.tickets", "Ticket Changed", "queue", "age", 2),
    ("doors.badges", "Badge Shown", "building", "floor", 1),
]
LEVELS = ["debug", "info", "warning", "error"]
CHECKS = ["power", "network", "disk", "clock"]
LABELS = ["night", "audited", "leased", "pilot", "remote", "shared"]
REGIONS = ["eu-north-1", "us-east-2", "sa-east-1"]
_SHARES = [kind for kind in KINDS for _ in range(kind[-1])]


def rules(n, seed):
    """Yield n rules as {"name", "pattern"}. A smaller n gives the first of a larger one's."""
    rng = Random(f"rules {seed}")
    for number in range(n):
        site = number // RULES_PER_SITE
        source, detail_type, noun, measure, _ = _SHARES[site % len(_SHARES)]
        detail = _naming_the_site(rng, site, noun)
        for narrowing in rng.sample(_narrowings(rng, measure), rng.choice((0, 1, 1, 2))):
            detail |= narrowing
        pattern = {"source": [source], "detail-type": [detail_type], "detail": detail}
        if rng.random() < 0.1:
            del pattern["detail-type"]
        if rng.random() < 0.1:
            pattern["region"] = rng.sample(REGIONS, 2)
        yield {"name": f"watch-{number}", "pattern": pattern}


def _naming_the_site(rng, site, noun):
    by_code = {noun: {"code": [f"{noun}-{site}"]}}
    by_host = {"origin": {"host": [{"suffix": f".s{site}.example.net"}]}}
    ways = [
        (50, by_code),
        (10, {noun: {"number": [site]}}),
        (12, {"log": [{"prefix": f"/var/{noun}/{site}/"}]}),
        (6, by_host),
        (6, {"serial": [{"numeric": [">=", site * 1000, "<", site * 1000 + 800]}]}),
        (5, {"log": [{"wildcard": f"/var/*/{site}/*.log"}]}),
        (4, {noun: {"title": [{"equals-ignore-case": f"north site {site}"}]}}),
        (4, {"origin": {"address": [{"cidr": f"{_network(site)}::/48"}]}}),
        (3, {"$or": [by_code, by_host]}),
    ]
    return dict(rng.choices([way for _, way in ways], [weight for weight, _ in ways])[0])


def _narrowings(rng, measure):
    return [
        {"level": LEVELS[rng.randint(1, 3) :]},
        {"level": [{"anything-but": "debug"}]},
        {measure: [{"numeric": [">", rng.randrange(10, 90, 10)]}]},
        {"labels": rng.sample(LABELS, 2)},
        {"muted": [False, {"exists": False}]},
        {"checks": {"name": [rng.choice(CHECKS)], "passed": [False]}},
    ]


def _network(site):
    return f"fd00:{site >> 16:x}:{site & 0xFFFF:x}"


def events(m, n_rules, seed):
    """Yield m envelopes of about 800 bytes for `rules(n_rules, seed)`; a fifth are unwatched."""
    rng = Random(f"events {seed}")
    watched = -(-n_rules // RULES_PER_SITE)
    for number in range(m):
        site = rng.randrange(watched) + watched * (rng.random() < 0.2)
        source, detail_type, noun, measure, _ = _SHARES[site % len(_SHARES)]
        unit = f"{rng.getrandbits(32):08x}"
        detail = {
            noun: {"code": f"{noun}-{site}", "number": site, "title": f"North Site {site}"},
            "trace": f"{rng.getrandbits(128):032x}-{rng.getrandbits(64):016x}",
            "serial": site * 1000 + rng.randrange(1000),
            "level": rng.choice(LEVELS),
            measure: round(rng.uniform(0, 100), 1),
            "origin": {
                "host": f"u{unit}.s{site}.example.net",
                "address": f"{_network(site)}::{rng.randrange(1, 0xFFFF):x}",
                "firmware": f"4.{rng.randrange(20)}.{rng.randrange(9)}",
            },
            "log": f"/var/{noun}/{site}/{unit}.{rng.choice(('log', 'log', 'gz'))}",
            "labels": rng.sample(LABELS, rng.randint(0, 3)),
            "checks": [
                {"name": name, "passed": rng.random() < 0.6, "ms": rng.randrange(500)}
                for name in rng.sample(CHECKS, 3)
            ],
            "note": f"Sent by unit {unit} after {rng.randrange(2, 60)} quiet minutes.",
        }
        if rng.random() < 0.3:
            detail["muted"] = rng.random() < 0.5
        minutes, seconds = divmod(number % 3600, 60)
        yield {
            "version": "0",
            "id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            "detail-type": detail_type,
            "source": source,
            "account": "111122223333",
            "time": f"2026-03-09T08:{minutes:02}:{seconds:02}Z",
            "region": rng.choice(REGIONS),
            "resources": [f"urn:example:{noun}:{site}:unit:{unit}"],
            "detail": detail,
        }
