"""The process, and the wiring that alone knows which store is in use."""
