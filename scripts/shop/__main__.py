"""Run the shop until it is interrupted."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

from scripts.shop.shop import link_to, open_shop

for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.default_int_handler)
with suppress(KeyboardInterrupt), open_shop(*sys.argv[1:]) as (daemon, socket):
    print("The shop is open, and its CRM is down. This link logs one browser in:", file=sys.stderr)
    print(link_to(socket), flush=True)
    command = Path(sys.executable).with_name("eventd")
    print(f"For another: {command} console --socket {socket}", file=sys.stderr)
    print("Ctrl-C stops it, and removes its data.", file=sys.stderr)
    sys.exit(daemon.wait())
