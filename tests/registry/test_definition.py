import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tendril_bot.domain import Definition, Refusal
from tendril_bot.registry import check_args, clean_code, parse_args, parse_definition
from tendril_bot.registry.definition import token_in

ADD = {"name": "add", "capability": "Adds."}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "$ref", "$id", "items"]), inner)
    ),
)


def taking(**properties):
    return parse_definition(ADD | {"parameters": {"type": "object", "properties": properties}})


def test_forgives_what_models_send():
    loose = {
        "name": " add ",
        "capability": "Adds \ud83d.",
        "triggers": "sums, totals",
        "suppression": '["products"]',
        "parameters": '{"type": "object"}',
        "hosts": "https://API.example.com/v1, example.org",
        "secrets": "TOKEN",
        "writes": "True",
    }
    assert parse_definition(json.dumps(loose)) == Definition(
        "add",
        "Adds ?.",
        ("sums, totals",),
        ("products",),
        {"type": "object"},
        ("api.example.com", "example.org"),
        ("TOKEN",),
        True,
    )


def test_null_hosts_is_any_host_and_empty_is_none():
    nulls = dict.fromkeys(["triggers", "suppression", "parameters", "hosts", "secrets", "writes"])
    assert parse_definition(ADD | nulls) == Definition("add", "Adds.")
    assert parse_definition(ADD | {"hosts": ["*"]}).hosts is None
    assert parse_definition(ADD | {"hosts": []}).hosts == ()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": None}, "`name` is missing"),
        ({"name": "../up"}, "not a valid tool name"),
        ({"name": "Add"}, "lower-case"),
        ({"name": "a" * 65}, "up to 64"),
        ({"name": "schedule"}, "reserved"),
        ({"capability": " "}, "`capability` is required"),
        ({"capability": "x" * 1001}, "Shorten it to 1,000"),
        ({"triggers": ["x" * 1001]}, "Shorten it to 1,000"),
        ({"triggers": ["x"] * 51}, "Keep the 50"),
        ({"triggers": [1]}, "list of strings"),
        ({"hosts": ["exa$mple.com"]}, "not a host"),
        ({"writes": "maybe"}, "true or false"),
        ({"parameters": {"type": "objekt"}}, "parameters.type"),
        ({"parameters": {"type": "string"}}, "describe an object"),
        ({"parameters": {"url": {"type": "string"}}}, "describe an object"),
        ({"parameters": {"description": "x" * 16_000}}, "16,000"),
        ({"parameters": {"$ref": "#/$defs/missing"}}, "not a schema inside"),
        ({"parameters": {"patternProperties": {"^a": {}}}}, "cannot use patternProperties"),
    ],
)
def test_refuses_a_bad_definition(fields, message):
    with pytest.raises(Refusal, match=message):
        parse_definition(ADD | fields)


def test_does_not_repeat_a_secret_value():
    with pytest.raises(Refusal, match="names, never values") as refusal:
        parse_definition(ADD | {"secrets": ["ghp_abc123"]})
    assert "abc123" not in str(refusal.value)


@given(st.sampled_from(["name", "capability", "triggers", "parameters", "hosts", "secrets", "writes"]), JSON_VALUES)
def test_any_value_is_refused_or_survives_a_round_trip(field, value):
    with suppress(Refusal):
        definition = parse_definition(ADD | {field: value})
        assert parse_definition(definition.as_json()) == definition
        check_args(definition, {"a": 1})


def test_never_fetches_a_reference():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        schema = {"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"}
        with pytest.raises(Refusal, match="not a schema inside"):
            taking(a=schema)
        with pytest.raises(Refusal):
            check_args(Definition("add", "Adds.", parameters=schema), {})
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize("raw", [{"a": 1}, '{"a": 1}', json.dumps('{"a": 1}')])
def test_args_as_an_object_or_a_string(raw):
    assert parse_args(raw) == {"a": 1}


@pytest.mark.parametrize("raw", [None, "", " ", "null", {}, []])
def test_no_args(raw):
    assert parse_args(raw) == {}


@pytest.mark.parametrize("raw", ["{a: 1}", "[1]", 3, '{"a": NaN}', pytest.param("[" * 100_000, id="deep")])
def test_bad_args(raw):
    with pytest.raises(Refusal, match="such as"):
        parse_args(raw)


def test_wrong_args_name_each_fault_and_give_the_schema():
    schema = {"properties": {"a": {"$ref": "#/$defs/n"}}, "required": ["b"], "$defs": {"n": {"type": "number"}}}
    definition = parse_definition(ADD | {"parameters": schema})
    check_args(definition, {"a": 1, "b": 2})
    with pytest.raises(Refusal) as refusal:
        check_args(definition, {"a": "x" * 100_000})
    message = str(refusal.value)
    assert "args.a: 'xxx" in message and "is not of type 'number'" in message and "'b' is a required" in message
    assert json.dumps(schema) in message and len(message) < 500


def test_shows_five_faults_at_most():
    with pytest.raises(Refusal) as refusal:
        check_args(taking(a={"items": {"type": "string"}}), {"a": list(range(99))})
    assert str(refusal.value).count("is not of type") == 5


def test_patterns_cannot_backtrack_and_may_be_javascript():
    draft7 = "http://json-schema.org/draft-07/schema#"
    definition = taking(a={"$schema": draft7, "pattern": "^(a+)+$"}, b={"pattern": r"^\p{L}+$"}, c={"pattern": "(?=x)"})
    check_args(definition, {"a": "aaa", "b": "Zoë", "c": "x"})
    with pytest.raises(Refusal, match="does not match"):
        check_args(definition, {"a": "a" * 200 + "!"})


def test_unique_items_compares_as_json_does_and_takes_long_lists():
    definition = taking(a={"uniqueItems": True})
    many = [{"n": number} for number in range(20_000)]
    for items in (many, [1, True, "1", [1], {}, [], 0, False, None]):
        check_args(definition, {"a": items})
    for items in ([*many, {"n": 0}], [1, 1.0], [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]):
        with pytest.raises(Refusal, match="non-unique"):
            check_args(definition, {"a": items})


def test_nesting_is_limited_to_100_levels():
    def nested(depth):
        return '{"not":' * (depth - 1) + "{}" + "}" * (depth - 1)

    parse_args(nested(100))
    for depth in (101, 900, 5000):
        with pytest.raises(Refusal, match="100 levels"):
            parse_args(nested(depth))
        with pytest.raises(Refusal, match="100 levels"):
            parse_definition(f'{{"name": "add", "capability": "Adds.", "parameters": {nested(depth)}}}')


def test_well_known_tokens_are_recognised_and_ordinary_code_is_not():
    filler = "aB3" * 20
    for start in ("xoxb-1", "ghp_", "github_pat_", "glpat-", "sk-ant-", "sk_live_", "AIza", "npm_", "hf_"):
        assert token_in(f"const key = '{start}{filler}';")
    assert token_in(f"https://hooks.slack.com/services/T0000000/B0000000/{filler}")
    assert token_in("AKIA" + "A" * 16)
    for code in ("Bearer {{secret:GITHUB_TOKEN}}", "/xox[bp]-\\w+/", f"task-{filler}", "a" * 64, "sk-" * 100_000):
        assert token_in(code) is None


def test_references_that_loop_or_multiply_are_cut_short():
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
    for schema in ({"$ref": "#"}, {"$ref": "#/$defs/d0", "$defs": doubling}):
        definition = parse_definition(ADD | {"parameters": schema})
        with pytest.raises(Refusal, match="too many"):
            check_args(definition, {})


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        ("```typescript\nf()\n```", "f()\n"),
        ("\n```\r\nf()\r\n```\n", "f()\r\n"),
        ("````ts\nf('```')\n````", "f('```')\n"),
        ("```ts\nf()```", "f()"),
        ("```ts\nconst a = `x`\n```", "const a = `x`\n"),
        ("  f('```')\n", "  f('```')\n"),
    ],
)
def test_clean_code(sent, code):
    assert clean_code(sent) == code
