"""AWS's `events` and `scheduler` APIs, and STS's GetCallerIdentity, on one HTTP port.

server (sockets, TLS) → front (one request) → access → wire → shapes → an operation
"""
