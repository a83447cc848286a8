"""The daemon's reply to one event on the events socket."""

import msgspec


class Reply(msgspec.Struct, gc=False):
    id: str | None = None  # None if the event was refused.
    duplicate: bool = False
    error: str = ""
    message: str = ""


read_reply = msgspec.json.Decoder(Reply).decode
