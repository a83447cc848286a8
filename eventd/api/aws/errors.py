"""Refusals, under the codes that AWS's clients know."""


class ApiError(Exception):
    """The message goes to the caller and never to the log, since it may quote the request."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code)
        self.code = code
        self.message = message


def invalid(message: str) -> ApiError:
    return ApiError("ValidationException", message)


def bad_parameter(name: str, reason: object) -> ApiError:
    return invalid(f"Parameter {name} is not valid. Reason: {reason}.")


def bad_value(message: str) -> ApiError:
    return ApiError("InvalidParameterValueException", message)


def unreadable(message: str) -> ApiError:
    return ApiError("SerializationException", message)


def not_found(what: str) -> ApiError:
    return ApiError("ResourceNotFoundException", f"{what} does not exist.")


def already_exists(what: str) -> ApiError:
    return ApiError("ResourceAlreadyExistsException", f"{what} already exists.")


def denied(message: str) -> ApiError:
    return ApiError("AccessDeniedException", message)


def try_later(message: str) -> ApiError:
    """Every AWS SDK retries this one, with a backoff."""
    return ApiError("ThrottlingException", message)


def unsupported(what: str) -> ApiError:
    return ApiError("UnsupportedOperationException", f"{what} is not supported by eventd.")
