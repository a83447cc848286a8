"""The only SQL. Functions that take a `Transaction` are steps of one; the rest read."""
