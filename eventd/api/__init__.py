"""The ways in: the events socket, the HTTP API, the console, the AWS API and webhooks."""
