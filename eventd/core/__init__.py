"""Pure logic: no I/O, no clock and no await. Time and chance are arguments."""
