"""The web console: pages and buttons over the HTTP API's operations."""
