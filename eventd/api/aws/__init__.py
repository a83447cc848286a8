"""EventBridge, Scheduler, Pipes, SQS, Lambda's Invoke and STS's GetCallerIdentity, on one port.

http_listener → front (one request) → access → wire → shapes → an operation
"""
