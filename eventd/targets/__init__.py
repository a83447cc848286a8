"""Sinks: each sends to one kind of target and classifies what happened."""
