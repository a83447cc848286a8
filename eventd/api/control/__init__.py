"""The control socket: HTTP, where `POST /v1/OPERATION` takes JSON and streams JSON Lines back.

The commands are its only supported client, apart from `/healthz` and `/metrics`.
"""
