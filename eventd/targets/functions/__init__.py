"""The `function` target: Lambda handlers in warm worker processes."""
