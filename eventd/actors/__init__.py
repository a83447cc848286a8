"""The actors. Each gets its channels from the daemon, and none imports another."""
