"""The ways in: the events socket, the control socket and the AWS API."""
