"""The store in one SQLite file; `store.py` is the way in.

Functions that take a `Transaction` are steps of one. Those that take the `Database` read.
"""
