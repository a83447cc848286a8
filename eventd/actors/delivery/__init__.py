"""One actor for each target that has work, under a supervisor. `core/delivery.py` has the policy.

store -> WorkBuffer -> prepare() -> Attempts -> decide() -> ResultBuffer -> store or DLQ
"""
