"""Signs a webhook as each sender's documentation says."""

import base64
import hmac
import time


def signed(scheme, key, body, id="delivery-1", at=None):
    """Gives the headers. Stripe's id and Linear's time are fields of the body."""
    at = int(time.time() if at is None else at)

    def mac(data):
        return hmac.new(key.encode(), data, "sha256").hexdigest()

    def standard():
        digest = hmac.digest(base64.b64decode(key.removeprefix("whsec_")), f"{id}.{at}.".encode() + body, "sha256")
        signature = f"v1,{base64.b64encode(digest).decode()}"
        return {"webhook-id": id, "webhook-timestamp": str(at), "webhook-signature": signature}

    headers = {
        "github": lambda: {"X-Hub-Signature-256": f"sha256={mac(body)}", "X-GitHub-Delivery": id},
        "stripe": lambda: {"Stripe-Signature": f"t={at},v1={mac(f'{at}.'.encode() + body)}"},
        "linear": lambda: {"Linear-Signature": mac(body), "Linear-Delivery": id},
        "pagerduty": lambda: {"X-PagerDuty-Signature": f"v1={mac(body)}", "X-Webhook-Id": id},
        "sentry": lambda: {"Sentry-Hook-Signature": mac(body), "Request-ID": id},
        "standard": standard,
        "bearer": lambda: {"Authorization": f"Bearer {key}"},
    }
    return {"Content-Type": "application/json"} | headers[scheme]()
