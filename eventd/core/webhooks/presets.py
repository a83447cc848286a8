"""What each kind of sender does."""

from typing import NamedTuple

from eventd.core.webhooks.verifying import Scheme


class Preset(NamedTuple):
    schemes: tuple[Scheme, ...] = ()  # The last is the one that a refusal names.
    detail_type: tuple[str, ...] = ()  # Where to look, in turn.
    dedup_key: tuple[str, ...] = ()  # Likewise. An id that the scheme signs comes first.
    form_field: str | None = None  # In a form, the one field that holds the real body, as JSON.
    is_slack: bool = False  # It has handshakes, and shows the answer's body to its user.


def _standard(brand: str) -> Scheme:
    return Scheme(
        f"{brand}-signature",
        encoding="base64",
        prefix="v1,",
        separator=" ",
        before_body="{id}.{time}.",
        id_header=f"{brand}-id",
        time_header=f"{brand}-timestamp",
        has_base64_key=True,
    )


PRESETS = {
    "github": Preset(
        (Scheme("X-Hub-Signature-256", prefix="sha256="),),
        ("header:X-GitHub-Event",),
        ("header:X-GitHub-Delivery",),
        form_field="payload",
    ),
    "stripe": Preset(
        (
            Scheme(
                "Stripe-Signature",
                prefix="v1=",
                separator=",",
                before_body="{time}.",
                time_prefix="t=",
                allows_future=True,
            ),
        ),
        ("$.type",),
        ("$.id",),
    ),
    "slack": Preset(
        (
            Scheme(
                "X-Slack-Signature",
                prefix="v0=",
                before_body="v0:{time}:",
                time_header="X-Slack-Request-Timestamp",
            ),
        ),
        ("$.event.type", "$.type"),
        ("$.event_id",),
        form_field="payload",
        is_slack=True,
    ),
    "shopify": Preset(
        (Scheme("X-Shopify-Hmac-Sha256", encoding="base64"),),
        ("header:X-Shopify-Topic",),
        ("header:X-Shopify-Webhook-Id",),
    ),
    "gitlab": Preset(
        (_standard("webhook"), Scheme("X-Gitlab-Token", None, "text")),
        ("header:X-Gitlab-Event",),
        ("header:Idempotency-Key", "header:webhook-id"),
    ),
    "standard-webhooks": Preset((_standard("svix"), _standard("webhook")), ("$.type",)),
    "hmac": Preset((Scheme("X-Signature"),)),
    "bearer": Preset((Scheme("Authorization", None, "text", prefix="Bearer "),)),
    "basic": Preset((Scheme("Authorization", None, "base64", prefix="Basic "),)),
    "none": Preset(),
}
