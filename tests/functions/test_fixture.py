from contextlib import closing

import boto3

from tests.aws.support import function as arn_of
from tests.functions.support import function


def test_a_recorded_function_keeps_its_arn(start_eventd):
    daemon = start_eventd(function("bill"), aws=True)
    with closing(boto3.Session().client("lambda", endpoint_url=daemon.endpoint_url)) as lambdas:
        lambdas.invoke(FunctionName="bill", InvocationType="Event", Payload="[1]")
    assert daemon.delivered("bill") == daemon.delivered(arn_of("bill:live")) == [[1]]
