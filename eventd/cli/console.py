"""`eventd console`."""

import webbrowser
from typing import Annotated

import typer

from eventd.cli.options import Json, Socket, address, control
from eventd.cli.output import report, warn
from eventd.client.address import Remote

app = typer.Typer()


@app.command()
def console(
    only_print: Annotated[
        bool, typer.Option("--print", help="Write the link, and open no browser.")
    ] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Open the web console, by a link that logs one browser in, once.

    The link lasts five minutes. With --url it has the rights of EVENTD_TOKEN.

    Examples:
    $ eventd console
    $ eventd console --print
    """
    link = control(socket).call("console/link")
    if isinstance(place := address(socket), Remote):
        link["url"] = place.url + link["path"]
    if only_print or as_json:
        report(as_json, link, link["url"])
    elif webbrowser.open(link["url"]):
        warn("The console is opening in your browser.")
    else:
        warn("There is no browser here. Open this link in one, within five minutes:")
        report(False, link, link["url"])
