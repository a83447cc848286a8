"""Delivery: one actor for each target.

The `Fleet` starts an actor when its target first has work. A `TargetActor` holds what lasts: the
mailbox, the pause and the target's `Health`. It runs one `Shift` for each version of the target's
settings, which takes deliveries from a `Window` onto the disk, has a `Courier` attempt them, and
hands the results to a `Settler`.
"""
