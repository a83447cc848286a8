"""All that the APIs may call. `services.py` lists it."""
