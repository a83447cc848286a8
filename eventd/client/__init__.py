"""Talking to a running daemon through its sockets."""
