import pytest
from hypothesis import given, strategies

from tendril_bot.domain import Refusal
from tendril_bot.domain.hosts import host_matches, is_public, normalise_host, vouches_for
from tendril_bot.gateway.upstream import vet


@pytest.mark.parametrize(
    ("typed", "pattern"),
    [
        (" Example.COM. ", "example.com"),
        ("*.Example.com", "*.example.com"),
        ("wiki:8080", "wiki:8080"),
        ("https://me:pw@api.example.com/v1?a=b#c", "api.example.com"),
        ("example.com/path", "example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("0:0::1", "[::1]"),
        ("http://[::1]:81/", "[::1]:81"),
    ],
)
def test_a_host_is_normalised(typed, pattern):
    assert normalise_host(typed) == pattern == normalise_host(pattern)


@pytest.mark.parametrize(
    "typed", ["", "*", "a b", "a.*.com", "*a.com", "a..b", "a:0", "a:99999", "a:b", "10.0.0.0/8", "me@a.com", "127.1"]
)
def test_what_is_no_host_is_refused(typed):
    with pytest.raises(Refusal, match="is not a host"):
        normalise_host(typed)


@given(strategies.text("ab1.:*/[]@%-ü ", max_size=12))
def test_any_text_is_refused_or_settles(typed):
    try:
        pattern = normalise_host(typed)
    except Refusal:
        return
    assert normalise_host(pattern) == pattern


@pytest.mark.parametrize(
    ("host", "pattern", "expected"),
    [
        ("example.com", "Example.com", True),
        ("EXAMPLE.com.", "example.com:443", True),
        ("example.com", "example.com:80", False),
        ("a.b.example.com", "*.example.com", True),
        ("example.com", "*.example.com", False),
        ("badexample.com", "*.example.com", False),
        ("example.com.bad.test", "example.com", False),
        ("a.example.com", "example.com", False),
        ("::1", "[0::1]:443", True),
        ("example.com", "not a host", False),
    ],
)
def test_matching(host, pattern, expected):
    assert host_matches(host, 443, [pattern]) is expected


PRIVATE = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.16.0.1 192.168.1.1 192.0.0.192 198.18.0.1 224.0.0.1
    240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_private_addresses(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "64:ff9b::808:808"])
def test_public_addresses(address):
    assert is_public(address)


def test_a_name_keeps_only_the_addresses_that_may_be_reached():
    addresses = ["10.0.0.1", "8.8.8.8"]
    assert vet("a.test", 80, addresses, ()) == ["8.8.8.8"]
    assert vet("a.test", 80, addresses, ("a.test",)) == addresses
    assert vet("a.test", 80, addresses, ("10.0.0.1:80",)) == addresses
    with pytest.raises(Refusal, match="TENDRIL_PRIVATE_HOSTS"):
        vet("a.test", 81, ["10.0.0.1"], ("a.test:80",))


@pytest.mark.parametrize(
    ("pattern", "host", "is_vouched_for"),
    [
        ("*.amazonaws.com", "ce.us-east-1.amazonaws.com", True),
        ("*.amazonaws.com", "api.pricing.eu-central-1.amazonaws.com", True),
        ("*.amazonaws.com", "iam.amazonaws.com", True),
        ("*.amazonaws.com", "Anyone.S3.amazonaws.com.", False),
        ("*.amazonaws.com", "api.s3-eu-west-1.amazonaws.com", False),
        ("*.amazonaws.com", "s3.eu-west-1.amazonaws.com", False),
        ("*.amazonaws.com", "sqs.eu-west-1.amazonaws.com", False),
        ("*.amazonaws.com", "abc.execute-api.eu-west-1.amazonaws.com", False),
        ("*.amazonaws.com", "ec2-192-0-2-1.compute-1.amazonaws.com", False),
        ("*.eu-west-1.es.amazonaws.com", "search-anyone.eu-west-1.es.amazonaws.com", False),
        ("ours.s3.amazonaws.com", "ours.s3.amazonaws.com", True),
        ("*.herokuapp.com", "anyone.herokuapp.com", False),
        ("*.googleapis.com", "anyone.storage.googleapis.com", False),
        ("*.atlassian.net", "anyone.atlassian.net", False),
        ("*.co.uk", "anyone.co.uk", False),
        ("*.example.co.uk", "api.example.co.uk", True),
        ("*.corp", "wiki.corp", True),
        ("*.example.com", "example.org", False),
    ],
)
def test_a_wildcard_does_not_vouch_for_a_host_that_may_be_anyones(pattern, host, is_vouched_for):
    assert vouches_for(host, 443, [pattern]) == is_vouched_for
