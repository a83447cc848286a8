import os
from unittest.mock import patch

import boto3
from botocore.config import Config

from tests.support.daemon import NO_REAL_AWS


def events_client(daemon, attempts=1):
    with patch.dict(os.environ, NO_REAL_AWS):
        return boto3.client(
            "events",
            endpoint_url=daemon.http_url,
            region_name="us-east-1",
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
            config=Config(retries={"total_max_attempts": attempts}),
        )
