"""The five actors. Each owns its state, and is reached only by the messages in `messages.py`."""
