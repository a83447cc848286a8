"""Moving a SQLite store into PostgreSQL. All but `source.py` needs the `postgres` extra.

Every number is kept as it was. To carry a new table, add it to `tables.py`; if its rows count
towards a total, add that to `derived.py`.
"""
