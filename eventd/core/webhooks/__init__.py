"""Webhooks that come in: who sent a request, and which events it holds."""
