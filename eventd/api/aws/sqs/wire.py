"""SQS's wire format: JSON 1.0, with each error's older name in a header."""

from eventd.api.aws import sqs
from eventd.api.aws.call import Members
from eventd.api.aws.errors import ApiError
from eventd.api.aws.shapes import Model
from eventd.api.aws.sigv4 import Request
from eventd.api.aws.sqs.names import LEGACY_CODES
from eventd.api.aws.wire import FORBIDDEN, STATUS, EventsWire, Failure, error_json, read_json

_SHAPES = {  # For the errors that all of eventd's services share.
    "ValidationException": "InvalidParameterValueException",
    "PolicyLengthExceededException": "InvalidAttributeValue",
    "LimitExceededException": "OverLimit",
    "ThrottlingException": "RequestThrottled",
    "UnsupportedOperationException": "UnsupportedOperation",
}
_STATUSES = (STATUS | FORBIDDEN) | {
    "PurgeQueueInProgress": 403,
    "ResourceNotFoundException": 404,
    "ReceiptHandleIsInvalid": 404,
}
# These have errors of their own, and a receive may ask for names that the model lacks.
_OPEN_CHOICES = ("QueueAttributeName", "MessageSystemAttributeName")


class SqsWire(EventsWire):
    PREFIX = "AmazonSQS"
    service = "sqs"
    content_type = "application/x-amz-json-1.0"
    operations = sqs.OPERATIONS

    def __init__(self) -> None:
        self._model = Model("sqs", _OPEN_CHOICES)

    def changes_catalog(self, operation: str) -> bool:
        return operation in sqs.CATALOG_OPERATIONS

    def read(self, operation: str, request: Request, body: bytes) -> Members:
        given = read_json(body)
        for name in self._model.required(operation) if isinstance(given, dict) else ():
            if name == "Entries":  # Some SDKs leave an empty list out.
                given.setdefault(name, [])
            elif given.get(name) is None:
                message = f"The request must contain the parameter {name}."
                raise ApiError("MissingRequiredParameterException", message)
        return self._model.check(operation, given)

    def failure(self, error: ApiError, request_id: str) -> Failure:
        shape = _SHAPES.get(error.code, error.code)
        status = _STATUSES.get(shape, 400)
        body = error_json({"__type": f"com.amazonaws.sqs#{shape}", "message": error.message})
        legacy = f"{LEGACY_CODES.get(shape, shape)};{'Sender' if status < 500 else 'Receiver'}"
        return Failure(status, shape, body, {"x-amzn-query-error": legacy})
