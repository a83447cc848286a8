"""The store that a cluster's nodes share. It needs the `postgres` extra.

`formats/` has the tables, and `routines/` the SQL that writes. `store.py` is the way in.
"""
