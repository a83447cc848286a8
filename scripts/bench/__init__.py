"""The measuring tools behind scripts/benchmark, scripts/fan-out and scripts/soak."""
