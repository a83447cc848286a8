"""Pipes and queue triggers: consumers of a queue that run inside the daemon.

    supervisor → runner (one for each pipe) → batch → execution → outlet (one for each target)
                                                               ↘ inside (eventd's queues and buses)

They keep nothing of their own on disk. Whatever is in hand is a hidden message, which comes back.
"""

from eventd.service.pipes.supervisor import PipeService

__all__ = ["PipeService"]
