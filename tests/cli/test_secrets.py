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
