"""Finding a universal target's service and action in botocore's models."""

from collections.abc import Mapping
from functools import cache, lru_cache

from botocore.loaders import Loader
from botocore.utils import CLIENT_NAME_TO_HYPHENIZED_SERVICE_ID_OVERRIDES

from eventd.targets.failures import require_descriptors


def client_name(service: str) -> str | None:
    """botocore's name for the service that Scheduler spells so: `stepfunctions` for `sfn`."""
    return _client_names().get(service)


@lru_cache(maxsize=64)
def actions_of(client: str) -> Mapping[str, tuple[str, ...]]:
    """Each action and its required members, as Scheduler spells them. The model is not kept."""
    model = _loader().load_service_model(client, "service-2")
    actions = {}
    for name, operation in model["operations"].items():
        request = model["shapes"][operation["input"]["shape"]] if "input" in operation else {}
        actions[name[0].lower() + name[1:]] = tuple(
            pascal_case(member)
            for member in request.get("required", ())
            if not request["members"][member].get("idempotencyToken")  # SDKs fill those in.
        )
    return actions


def pascal_case(name: str) -> str:
    return name[:1].upper() + name[1:]


@cache
def _client_names() -> dict[str, str]:
    require_descriptors()
    ids = {
        CLIENT_NAME_TO_HYPHENIZED_SERVICE_ID_OVERRIDES.get(name, name).replace("-", ""): name
        for name in _loader().list_available_services("service-2")
    }
    # Some SDKs drop a last word "Service", as in `databasemigration`.
    return {sdk_id.removesuffix("service"): name for sdk_id, name in ids.items()} | ids


def _loader() -> Loader:
    return Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
