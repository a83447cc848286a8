"""Pictures of the shop's console: the README's, or with a directory, every page's."""

import sys
from contextlib import closing
from pathlib import Path

from eventd.api.console.links import url
from eventd.client.control import ControlClient
from scripts.shop.shop import link_to, open_shop
from tests.support.browser import chromium

README_PICTURE = Path(__file__).parents[2] / "docs/console.png"
CHART_S = 56  # The charts fill only while a console is open.
LOOKS = {"light": (1280, "light"), "dark": (1280, "dark"), "phone": (390, "light")}
BIG = '{"detail": {"total": [{"numeric": [">", 200]}]}}'


def views(socket):
    with closing(ControlClient(socket)) as control:
        letter = next(control.stream("dlq/list"))
    transform = {"input_paths": '{"n": "$.detail.order"}', "input_template": '"Order <n> is big"'}
    return {
        "overview": url(),
        "flow": url("flow"),
        "rule": url("rules", "default", "big-orders"),
        "events": url("events"),
        "tail": url("events", live=1, text="teapot"),
        "no-events": url("events", text="nowhere"),
        "event": url("events", letter["id"]),
        "publish": url("publish"),
        "sources": url("sources"),
        "targets": url("targets"),
        "target": url("targets", "crm"),
        "endpoints": url("endpoints"),
        "endpoint": url("targets", "tea-partner"),
        "dead-letters": url("dead-letters"),
        "letters": url("dead-letters/list", target="billing"),
        "confirm": url("dead-letters/confirm", act="redrive", target="billing"),
        "schedules": url("schedules"),
        "schedule": url("schedules", "default", "daily-report"),
        "preview": url("schedules/preview", expression="cron(0 9 L * ? *)", timezone="Asia/Tokyo"),
        "queues": url("queues"),
        "queue": url("queues", "packing-dead"),
        "sandbox": url("sandbox", pattern=BIG, **transform),
        "error": url("targets", "biling"),
        "login": url("login"),
    }


def main(directory=None):
    with chromium() as browser, open_shop() as (_, socket):
        page = browser.new_page(viewport={"width": 1180, "height": 650})
        page.goto(link := link_to(socket))
        page.wait_for_timeout(CHART_S * 1000)
        if directory is None:
            page.screenshot(path=README_PICTURE)
            return
        for name, path in views(socket).items():
            for look, (width, scheme) in LOOKS.items():
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(color_scheme=scheme)
                page.goto(link.partition("/console/")[0] + path)
                page.wait_for_selector("#connection[data-state=connecting]", state="detached")
                page.screenshot(path=Path(directory, f"{name}-{look}.png"), full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
