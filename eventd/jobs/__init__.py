"""Background work that is built on the actors and the store, and lies on no event's path."""
