"""Talking to a running daemon, through its sockets or its HTTP API."""
