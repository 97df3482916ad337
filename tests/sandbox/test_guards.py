"""Each guard against a canary that the test sets up, beside the allowed case."""

import subprocess
import sys

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.sandbox import Sandbox
from tendril_bot.sandbox.launch import base_environment, deno_path
from tendril_bot.sandbox.wall import Reach, Wall

needs_wall = pytest.mark.skipif(not Wall.probe().is_whole, reason="this kernel has no Landlock and seccomp")


class FlagsOnly(Sandbox):
    """The sandbox as it is on a machine with no second wall."""

    probe_wall = staticmethod(Wall)


@pytest.fixture(params=[Sandbox, FlagsOnly])
async def guarded(request, open_bench):
    return await open_bench(request.param)


@pytest.mark.parametrize(
    "code",
    [
        'console.log(Deno.readTextFileSync("PATH"))',
        'import fs from "node:fs"; console.log(fs.readFileSync("PATH", "utf8"))',
        'console.log(await (await fetch("file://PATH")).text())',
        'import value from "file://PATH" with { type: "json" }; console.log(value)',
        'console.log((await import("file://PATH", { with: { type: "json" } })).default)',
    ],
)
async def test_files_outside_cannot_be_read(guarded, canary, code):
    guarded.folder.mkdir(parents=True)
    (guarded.folder / "mine.json").write_text('"MINE"')
    assert "MINE" in await guarded.output(code.replace("PATH", str(guarded.folder / "mine.json")))
    result = await guarded.run(code.replace("PATH", str(canary)))
    assert not result.ok
    assert "CANARY" not in result.output + result.error


async def test_check_does_not_quote_a_file_outside(guarded, canary):
    source = canary.with_suffix(".ts")
    source.write_text("CANARY = = 1")
    with pytest.raises(Refusal, match="only the files in its own folder") as refusal:
        await guarded.sandbox.check(f'import "{source.as_uri()}"', guarded.folder)
    assert "CANARY" not in str(refusal.value)


async def test_nothing_outside_can_be_written_linked_or_started(guarded, canary):
    for code in (
        'Deno.writeTextFileSync(args.path, "x")',
        'Deno.writeTextFileSync("../neighbour", "x")',
        'Deno.writeTextFileSync("../cache/deno/npm/planted", "x")',
        'Deno.symlinkSync(args.path, "link")',
        'Deno.linkSync(args.path, "link")',
        'new Deno.Command("/bin/rm", { args: [args.path] }).outputSync()',
    ):
        assert "NotCapable" in await guarded.error(code, {"path": str(canary)})
    assert canary.read_text() == '"CANARY"'


async def test_the_only_network_is_the_gateway(open_bench, site):
    bench = await open_bench(FlagsOnly, private_hosts=(site.host,))
    args = {"url": site.url, "port": int(site.host.split(":")[1])}
    for code in (
        'await Deno.connect({ hostname: "127.0.0.1", port: args.port })',
        'new WebSocket(args.url.replace("http", "ws"))',
        "await import(`${args.url}/leak.js`)",
    ):
        await bench.error(code, args)
    assert site.seen == []
    await bench.output("await fetch(args.url)", args)
    assert len(site.seen) == 1


async def test_nothing_carries_over_from_the_bot_or_an_earlier_run(guarded, monkeypatch):
    monkeypatch.setenv("CANARY", "CANARY")
    await guarded.output('globalThis.left = "CANARY"; globalThis.localStorage?.setItem("left", "CANARY")')
    code = 'console.log(globalThis.left, globalThis.localStorage?.getItem("left"), Deno.env.get("CANARY"))'
    assert await guarded.output(code) == "undefined undefined undefined"


@needs_wall
async def test_a_link_that_someone_left_leads_nowhere(bench, canary):
    (bench.folder / "out").mkdir(parents=True)
    (bench.folder / "out" / "link").symlink_to(canary)
    result = await bench.run(
        'Deno.renameSync("out/link", "out/moved"); console.log(Deno.readTextFileSync("out/moved"))'
    )
    assert (result.ok, result.output, result.files) == (False, "", ())


async def test_the_wall_can_be_required(open_bench):
    assert (await open_bench(FlagsOnly)).sandbox.wall == "Deno permissions only"
    with pytest.raises(Refusal, match="TENDRIL_REQUIRE_WALL"):
        await open_bench(FlagsOnly, require_wall=True)


@needs_wall
async def test_a_required_wall_is_reported(open_bench):
    assert "Landlock" in (await open_bench(require_wall=True)).sandbox.wall


PROBES = """
const [canary, port, pid] = Deno.args;
const probes = {
  inside: () => Deno.writeTextFileSync("mine", "x"),
  read: () => Deno.readTextFileSync(canary),
  write: () => Deno.writeTextFileSync(`${canary}.new`, "x"),
  connect: async () => (await Deno.connect({ hostname: "127.0.0.1", port: Number(port) })).close(),
  spawn: () => new Deno.Command("/bin/sh", { args: ["-c", ":"], stdout: "inherit" }).outputSync(),
  signal: () => Deno.kill(Number(pid), "SIGCONT"),
  environment: () => Deno.readTextFileSync(`/proc/${pid}/environ`),
};
for (const [name, probe] of Object.entries(probes)) {
  try { await probe(); console.log(name); } catch { /* refused */ }
}
"""


@needs_wall
async def test_the_wall_holds_with_denos_permissions_off(tmp_path, canary, site):
    home = tmp_path / "home"
    home.mkdir()
    (home / "probes.js").write_text(PROBES)

    def passed(wall, neighbour):
        command = [deno_path(), "run", "-A", "--no-config", "probes.js", canary, site.host.split(":")[1], neighbour]
        return wall.around(
            Reach(deno_path(), read=[], write=[home], sockets=home),
            lambda: subprocess.check_output(command, cwd=home, env=base_environment(home, home), text=True),
        ).split()

    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE, env={}
    ) as idle:
        assert passed(Wall(), str(idle.pid)) == ["inside", "read", "write", "connect", "spawn", "signal", "environment"]
        assert passed(Wall.probe(), str(idle.pid)) == ["inside"]
