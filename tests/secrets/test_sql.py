"""`sql.query`, against PostgreSQL."""

import asyncio
import csv
import json
import os
from contextlib import nullcontext
from pathlib import Path

import psycopg
import pytest
import trustme
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.secrets import postgres_session
from tendril_bot.settings import Settings
from tendril_bot.store import certificates
from tendril_bot.store.secrets import Options
from tendril_bot.store.store import open_store
from tests.postgres import Postgres, on_postgres
from tests.registry.cast import ADMIN, public
from tests.secrets.desk import request

pytestmark = pytest.mark.outside

PASSWORD = "dummy-p@ss/7f3a"
ORDERS = """
CREATE TABLE orders (id serial PRIMARY KEY, customer text, total numeric, placed date, extra jsonb);
INSERT INTO orders (customer, total, placed, extra)
VALUES ('Acme', 12345678901234567.89, '2026-01-15', '{"rush": true}'), ('Öko; Ltd', NULL, 'infinity', NULL);
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM orders';
"""


@pytest.fixture
def url(postgres):
    """A database whose user may do anything, so that only `sql.query` keeps it from writing."""
    made = postgres.new_database()
    with psycopg.connect(made, autocommit=True) as connection:
        connection.execute(ORDERS)
    return made


@pytest.fixture
async def desk(open_desk, postgres, url):
    desk = await open_desk(f"127.0.0.1:{postgres.port}")
    await desk.set(url, kind="postgres")
    return desk


async def rows(desk, sql="", **args):
    run = await desk.built_in("sql.query", secret="KEY", sql=sql, **args)
    assert run.ok, run.error
    return json.loads(run.output)


async def error(desk, sql):
    run = await desk.built_in("sql.query", secret="KEY", sql=sql)
    assert not run.ok, run.output
    return run.error


async def test_it_gives_exact_rows_and_the_schema(desk):
    assert await rows(desk, "-- all\nSELECT * FROM orders ORDER BY id;") == {
        "columns": ["id", "customer", "total", "placed", "extra"],
        "row_count": 2,
        "rows": [
            [1, "Acme", "12345678901234567.89", "2026-01-15", {"rush": True}],
            [2, "Öko; Ltd", None, "infinity", None],
        ],
    }
    sql = "SELECT id FROM orders WHERE customer LIKE '%' || $1 AND id = ANY($2) AND id < $3"
    assert (await rows(desk, sql, params=["; Ltd", [1, 2], 9]))["rows"] == [[2]]
    assert (await rows(desk, "SELECT 1 WHERE false"))["rows"] == []
    assert (await rows(desk, "SELECT 'NaN'::float, '{\"a\": 1.10}'::json"))["rows"] == [["nan", {"a": 1.1}]]
    columns = "id integer, customer text, total numeric, placed date, extra jsonb"
    assert (await rows(desk))["rows"] == [["orders", columns]]
    assert 'column "totl" does not exist' in await error(desk, "SELECT totl FROM orders")


async def test_nothing_can_be_changed(desk, url):
    for sql, reason in (
        ("DELETE FROM orders", "only reads"),
        ("WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone", "only reads"),
        ("EXPLAIN ANALYZE DELETE FROM orders", "only reads"),
        ("SELECT wipe()", "only reads"),
        ("SELECT nextval('orders_id_seq')", "only reads"),
        ("/* /* */ SELECT */ COPY orders TO STDOUT", "only reads"),
        ("SELECT 1; COMMIT; DELETE FROM orders", "exactly one statement"),
        ("SELECT set_config('transaction_read_only', 'off', true), wipe()", "set_config can act"),
    ):
        assert reason in await error(desk, sql), sql
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*), nextval('orders_id_seq') FROM orders").fetchone() == (2, 3)
    assert (
        "Give its name to sql.query" in (await desk.fetch(request(f"http://{URL(url).host_port_subcomponent}")))[0].text
    )


async def test_time_rows_and_bytes_are_limited_and_a_large_result_is_a_file(desk, monkeypatch):
    run = await desk.built_in("sql.query", secret="KEY", sql="SELECT generate_series(1, 60000) AS n, 'a,\"b' AS t")
    answer = json.loads(run.output)
    assert (answer["row_count"], run.files) == (50_000, (answer["file"],))
    assert "more than 50,000 rows" in answer["truncated"]
    assert 100 < len(answer["rows"]) < 1000
    with (desk.services.settings.session_dir(public(ADMIN).session) / answer["file"]).open() as file:
        table = list(csv.reader(file))
    assert (len(table), table[0], table[-1]) == (50_001, ["n", "t"], ["50000", 'a,"b'])

    assert (await rows(desk, "SELECT repeat('x', 9000000)"))["row_count"] == 1
    assert "larger than 10 MB" in await error(desk, "SELECT repeat('x', 11000000)")
    monkeypatch.setattr(postgres_session, "MAX_SECONDS", 0.3)
    assert "took too long" in await error(desk, "SELECT pg_sleep(20)")


async def test_code_gets_every_row_exactly_or_an_error(desk):
    code = """const result = await tools.call("sql.query", args).catch((error) => ({ rows: [[error.message]] }));
    console.log(JSON.stringify([result.rows.length, result.rows.at(-1).map(String)]));"""

    async def last_row(sql):
        return await desk.output(code, {"secret": "KEY", "sql": sql}, uses=["sql.query"])

    wide = "SELECT n, repeat('x', 150) FROM generate_series(1, 50000) n"
    assert await last_row(wide) == [50_000, ["50000", "x" * 150]]
    assert "more than 50,000 rows, so none" in str(await last_row("SELECT generate_series(1, 50001)"))
    exact = "SELECT 1900000000000000123, 0.1 + 0.2, '12345678901234567.89'::jsonb, '{1.10}'::numeric[]"
    assert await last_row(exact) == [1, ["1900000000000000123", "0.3", "12345678901234567.89", "1.10"]]


FUNCTIONS = """
CREATE FUNCTION kick(pid int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT pg_terminate_backend(pid)';
CREATE FUNCTION kick_again(pid int) RETURNS bool LANGUAGE sql RETURN kick(pid);
CREATE FUNCTION run(code text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE code; END';
CREATE OPERATOR ### (RIGHTARG = int, FUNCTION = kick);
CREATE VIEW kicked AS SELECT kick_again(pid) FROM pg_stat_activity WHERE application_name = 'shop';
CREATE FUNCTION revenue() RETURNS numeric LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(total) FROM orders); END';
"""


async def test_a_function_that_can_act_is_a_write_however_it_is_reached(desk, url):
    with psycopg.connect(url, autocommit=True, application_name="shop") as shop:
        shop.execute(FUNCTIONS)
        pid = shop.info.backend_pid
        for sql in (
            f"SELECT pg_terminate_backend({pid})",
            f'SELECT * FROM pg_catalog . "pg_terminate_backend" -- \'\n ({pid})',
            f"SELECT PG_Terminate_Backend /* /* */ ' */ ({pid})",
            f"SELECT $a$ ' $a$, 1 AS a$b$, pg_terminate_backend({pid})",
            f"SELECT E'\\'', pg_terminate_backend({pid}) --'",
            f"SELECT p.pg_terminate_backend FROM unnest(ARRAY[{pid}]) p",
            f"SELECT query_to_xml('SELECT pg_terminate' || '_backend({pid})', true, true, '')",
            f"SELECT run('SELECT pg_terminate' || '_backend({pid})')",
            f"SELECT ### {pid}",
            "EXPLAIN ANALYZE TABLE kicked",
            "SELECT table_to_xml('kicked', true, true, '')",
            "SELECT pg_advisory_lock(1)",
            "SELECT pg_stat_reset()",
        ):
            assert "can act, so calling it is a write" in await error(desk, sql), sql
        assert "cannot check" in await error(desk, f'SELECT U&"pg_terminate_b\\0061ckend"({pid})')
        assert shop.execute("SELECT 1").fetchone() == (1,)

    for sql in (
        "SELECT revenue(), random(), clock_timestamp(), gen_random_uuid(), pg_total_relation_size('orders')",
        "SELECT 'pg_terminate_backend(1)' AS run, 1 AS nextval -- kick(1)",
        "SELECT count(*) FROM orders TABLESAMPLE system (50) WHERE customer ~ '\\d'",
        "SELECT count(*) FROM pg_locks, pg_stat_activity, pg_stat_user_tables, information_schema.columns",
    ):
        assert (await rows(desk, sql))["row_count"] == 1


async def test_a_secret_takes_four_connections_at_most(desk):
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query ~ 'sleep[(]0'"
    slow = f"SELECT ({others} AND state = 'active') FROM pg_sleep(0.4)"
    counts = await asyncio.gather(*(rows(desk, slow) for _ in range(12)))
    assert 1 < max(count["rows"][0][0] for count in counts) <= 4


async def test_only_the_secrets_own_password_logs_in_and_only_at_an_allowed_address(desk, open_desk, url, monkeypatch):
    user = f"reader_{URL(url).name}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'")
        rules = Path(connection.execute("SHOW hba_file").fetchone()[0])
        rules.write_text(f"host all {user} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        connection.execute("SELECT pg_reload_conf()")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    await desk.set(str(URL(url).with_user(user)), kind="postgres")
    assert "the user or the password is wrong" in await error(desk, "SELECT 1")

    await desk.set(str(URL(url).with_user(user).with_password(PASSWORD)), kind="postgres")
    assert (await rows(desk, "SELECT current_user"))["rows"] == [[user]]
    assert (await rows(desk))["rows"] == []
    assert '"{{secret:KEY}}"' in await error(desk, f"SELECT '{PASSWORD}'::int")

    assert "private address" in await error(await open_desk(), "SELECT 1")
    strict = await open_desk(*desk.services.settings.private_hosts, allowed_hosts=("example.test",))
    assert "TENDRIL_ALLOWED_HOSTS" in await error(strict, "SELECT 1")


async def test_a_certificate_is_verified_wherever_tls_is_needed(open_desk, authority, tmp_path, monkeypatch):
    with Postgres() as server:
        url = URL(server.new_database())
        desk = await open_desk(f"127.0.0.1:{server.port}")
        await desk.set(str(url.with_host("localhost").with_query(sslmode="disable")), kind="postgres")
        assert "does not offer TLS" in await error(desk, "SELECT 1")

        with psycopg.connect(str(url), autocommit=True) as connection:
            folder = Path(connection.execute("SHOW data_directory").fetchone()[0])
            connection.execute("ALTER SYSTEM SET ssl = on")
        certificate = authority.issue_cert("localhost")
        for path in (folder / "server.crt", folder / "server.key"):
            certificate.private_key_and_cert_chain_pem.write_to_path(path)
            path.chmod(0o600)
            os.chown(path, folder.stat().st_uid, -1)
        server.stop()
        server.start()
        encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        assert (await rows(desk, encrypted))["rows"] == [[True]]

        await desk.set(str(url.with_host("localhost").with_query(sslrootcert="system")), kind="postgres")
        assert (await rows(desk, encrypted))["rows"] == [[True]]
        trustme.CA().cert_pem.write_to_path(os.environ["SSL_CERT_FILE"])
        assert "certificate is not trusted" in await error(desk, encrypted)

        # The certificate is for localhost, from an authority that the system no longer trusts.
        ca = authority.cert_pem.bytes().decode()
        for host, mode, given, is_trusted in (
            ("localhost", "", "", False),
            ("127.0.0.1", "require", "", False),
            ("127.0.0.1", "verify-ca", "", False),
            ("localhost", "", ca, True),
            ("127.0.0.1", "require", ca, False),
            ("127.0.0.1", "verify-ca", " ".join(ca.split()), True),
            ("localhost", "verify-ca", trustme.CA().cert_pem.bytes().decode(), False),
        ):
            address = str(url.with_host(host).with_query({"sslmode": mode} if mode else {}))
            await desk.set(address, kind="postgres", options=Options(ca=given or "none"))
            await desk.set(address, kind="postgres")
            run = await desk.built_in("sql.query", secret="KEY", sql="SELECT 1")
            assert run.ok if is_trusted else "--ca FILE" in run.error, (host, mode)

            monkeypatch.setattr(certificates, "_has_public_address", lambda name: name == "localhost")
            own = Settings(data_dir=tmp_path / "own", database_ca=given, **on_postgres(address))
            with nullcontext() if is_trusted else pytest.raises(Refusal, match="Set TENDRIL_DATABASE_CA"):
                async with open_store(own):
                    pass
