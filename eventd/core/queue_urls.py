"""The URL by which a template knows a queue.

It is spelt as on AWS, so that it is the same on every node and at every start. Some SDKs send to
a queue URL's own host, so whoever is handed one gets it with the daemon's address instead.
"""


def template_url(region: str, account: str, name: str) -> str:
    return f"https://sqs.{region}.amazonaws.com/{account}/{name}"


def at_endpoint(text: str, region: str, account: str, endpoint: str) -> str:
    return text.replace(template_url(region, account, ""), f"{endpoint}/{account}/")
