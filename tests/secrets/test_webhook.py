import json
import time

import pytest

from tendril_bot.secrets.errors import BadField, BadSignature
from tendril_bot.secrets.kinds import webhook
from tendril_bot.secrets.kinds.webhook import SCHEMES, verify
from tendril_bot.store.secrets import Options
from tests.secrets.desk import request
from tests.secrets.senders import signed

KEY = "whsec_ZHVtbXkta2V5LW9mLTI0LWJ5dGVzLW9r"
OTHER = "whsec_YW5vdGhlci1kdW1teS1rZXktMjQtYnl0"


def event(number=1, age=0):
    return json.dumps({"id": f"evt_{number}", "webhookTimestamp": int((time.time() - age) * 1000)}).encode()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_only_the_holder_of_the_key_is_believed(scheme):
    body = event()
    headers = signed(scheme, KEY, body)
    kept = verify(scheme, KEY, {name.upper(): value for name, value in headers.items()}, body).headers
    assert kept["content-type"] == "application/json" and len(kept) == len(headers) - 1

    forged = [(signed(scheme, OTHER, body), body), ({}, body), (dict.fromkeys(headers, "v1=é\udcff,t="), body)]
    if scheme != "bearer":
        forged.append((headers, body + b" "))
    for bad_headers, bad_body in forged:
        with pytest.raises(BadSignature, match="signature"):
            verify(scheme, KEY, bad_headers, bad_body)


@pytest.mark.parametrize("scheme", ["stripe", "linear", "standard"])
@pytest.mark.parametrize("sign", [1, -1])
def test_five_minutes_of_skew_are_allowed(scheme, sign):
    def send(age):
        body = event(age=age)
        return verify(scheme, KEY, signed(scheme, KEY, body, at=time.time() - age), body)

    assert send(sign * 280).ids
    with pytest.raises(BadSignature, match="more than 5 minutes"):
        send(sign * 320)


@pytest.mark.parametrize(
    ("scheme", "header", "separator"),
    [
        ("stripe", "Stripe-Signature", ","),
        ("pagerduty", "X-PagerDuty-Signature", ", "),
        ("standard", "webhook-signature", " "),
    ],
)
def test_one_of_several_signatures_is_enough(scheme, header, separator):
    body, now = event(), time.time()
    old, new = (signed(scheme, key, body, at=now) for key in (OTHER, KEY))
    assert verify(scheme, KEY, new | {header: old[header] + separator + new[header]}, body).ids


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_repeat_shares_an_id_and_another_event_does_not(scheme):
    def ids(body, id):
        return set(verify(scheme, KEY, signed(scheme, KEY, body, id), body).ids)

    body = event()
    first = ids(body, "a")
    assert not first & ids(event(2), "b")
    assert bool(first & ids(event(age=60), "a")) == (scheme != "bearer")
    # Whoever has seen a delivery can change an id that is not signed.
    assert bool(first & ids(body, "changed")) == (scheme not in ("bearer", "standard"))


def test_the_examples_that_github_and_standard_webhooks_publish(monkeypatch):
    github = {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    assert verify("github", "It's a Secret to Everybody", github, b"Hello, World!").ids
    monkeypatch.setattr(webhook, "SKEW_SECONDS", float("inf"))
    standard = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    assert verify("standard", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", standard, b'{"test": 2432232314}').ids


async def test_it_is_stored_like_any_secret_and_no_tool_can_send_it(desk, site):
    secret = await desk.set(f" {KEY}\n", kind="webhook", options=Options(scheme="GitHub"))
    assert desk.vault.verify_webhook(secret, signed("github", KEY, b"{}"), b"{}").ids
    assert "is of the kind webhook" in (await desk.fetch(request(site.url)))[0].text
    assert site.seen == []

    for field, value, hosts, scheme in (
        ("scheme", KEY, [], ""),
        ("scheme", KEY, [], "gitlab"),
        ("hosts", KEY, ["a.test"], "github"),
        ("value", "whsec_not base64", [], "standard"),
    ):
        with pytest.raises(BadField) as refusal:
            await desk.set(value, *hosts, kind="webhook", options=Options(scheme=scheme))
        assert refusal.value.field == field
