VALUE = "s3cret-value"


async def test_a_piped_secret_reaches_its_host_and_is_never_shown(tendril, service):
    await tendril.store(service.tool("peek"))
    assert "`tendril secrets set KEY --host 127.0.0.1`" in await tendril.refused("tools", "run", "peek")

    hosts = ("--host", "127.0.0.1", "--host", "example.com")
    await tendril.ok("secrets", "set", "key", *hosts, "--allow-in-query", stdin=f"{VALUE}\r\n")

    assert (await tendril.ok("tools", "run", "peek")).out == "ticket 7\n"
    assert service.seen == [("GET", VALUE)]
    listing = await tendril.ok("secrets", "list", "--json")
    assert [(each["name"], each["hosts"], each["allow_in_query"]) for each in listing.json] == [
        ("KEY", ["127.0.0.1", "example.com"], True)
    ]
    assert VALUE not in listing.out + (await tendril.ok("secrets", "list")).out
    await tendril.ok("secrets", "remove", "KEY")
    assert "no secret named KEY" in await tendril.refused("secrets", "remove", "KEY")


async def test_a_typed_secret_is_not_echoed(tendril):
    async with tendril.at_terminal("secrets", "set", "KEY", "--host", "example.com") as screen:
        await screen.answers("Value of KEY", VALUE)
        await screen.sees("Set KEY for example.com")

    assert VALUE not in screen.text


async def test_a_kind_and_a_policy_are_set_and_listed(tendril):
    oauth = ("--kind", "oauth-client", "--client-id", "id", "--token-url", "https://login.test/token")
    policy = ("--open-reads", "--reads", "POST /graphql", "--channel", "C1", "--user", "U1", "--approver", "U2")
    setting = ("secrets", "set", "KEY", "--host", "api.test", *oauth, "--scope", "read", "--scope", "list")
    await tendril.ok(*setting, *policy, stdin=VALUE)
    role = "arn:aws:iam::123456789012:role/reader"
    await tendril.ok("secrets", "set", "ROLE", "--kind", "aws", "--host", "*.amazonaws.com", "--role-arn", role)

    key, role_secret = (await tendril.ok("secrets", "list", "--json")).json
    assert (key["kind"], key["options"]["scope"]) == ("oauth-client", "read list")
    assert key["policy"] == {
        "open_reads": True,
        "reads": ["POST /graphql"],
        "channels": ["C1"],
        "users": ["U1"],
        "approvers": ["U2"],
    }
    assert role_secret["options"] == {"role_arn": role}
    assert "--channel C1 --user U1 --approver U2" in (await tendril.ok(*setting, stdin=VALUE)).err
    fewer = await tendril.ok(
        "secrets", "set", "KEY", "--no-open-reads", "--user", "none", "--approver", "", stdin=VALUE
    )
    assert 'is now: --reads "POST /graphql" --channel C1 --approver U2\n' in fewer.err
    assert "Name the hosts" in await tendril.refused("secrets", "set", "NEW", stdin=VALUE)
    hook = await tendril.ok("secrets", "set", "HOOK", "--kind", "webhook", "--scheme", "github", stdin=VALUE)
    assert "Set HOOK for incoming github webhooks" in hook.out


async def test_the_traceback_of_a_broken_install_holds_no_value(tendril):
    (tendril.folder / "sitecustomize.py").write_text("from cryptography.fernet import Fernet\ndel Fernet.encrypt")
    broken = {"PYTHONPATH": f"{tendril.folder}:{tendril.env['PYTHONPATH']}"}

    async with tendril.started("secrets", "set", "KEY", "--host", "example.com", env=broken) as process:
        out, err = await process.communicate(VALUE.encode())

    assert process.returncode == 1
    assert "AttributeError" in err.decode() and "cipher.py" in err.decode()
    assert VALUE not in (out + err).decode()
