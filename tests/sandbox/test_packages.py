import asyncio
import shutil

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.sandbox.syntax import find_packages
from tests.sandbox.harness import deno_processes
from tests.sandbox.registries import JsrRegistry, NpmRegistry, tunnel_to


def show(specifier):
    return f'import value from "{specifier}"; console.log(value);'


@pytest.fixture
def npm(site, monkeypatch):
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", site.url)
    registry = NpmRegistry(site)
    registry.publish("leaf", "1.0.0", 'module.exports = "leaf 1.0"')
    registry.publish("top", "1.0.0", 'module.exports = "top 1.0, " + require("leaf")', dependencies={"leaf": "^1"})
    return registry


def empty_cache(bench):
    shutil.rmtree(bench.settings.data_dir / "cache")


@pytest.mark.parametrize("specifier", ["npm:top", "npm:top@1", "npm:top@latest"])
async def test_a_version_keeps_its_packages_when_newer_ones_appear(bench, npm, specifier):
    code = show(specifier)
    record = await bench.sandbox.check(code, bench.folder)
    npm.publish("leaf", "1.1.0", 'module.exports = "leaf 1.1"')
    npm.publish("top", "1.1.0", 'module.exports = "top 1.1, " + require("leaf")', dependencies={"leaf": "^1.1"})
    newer = show("npm:top@1.1")
    assert await bench.output(newer) == "top 1.1, leaf 1.1"
    assert await bench.output(code, packages=record) == "top 1.0, leaf 1.0"

    await bench.prepare(imports=True)
    await bench.sandbox.check(newer, bench.folder)
    assert await bench.output(code, packages=record) == "top 1.0, leaf 1.0"

    await bench.sandbox.prepared()
    empty_cache(bench)
    assert await bench.output(code, packages=record) == "top 1.0, leaf 1.0"


async def test_a_dependency_with_no_main_module_is_pinned_too(bench, npm):
    exports = {"./part": "./index.js"}
    npm.publish("parts", "1.0.0", 'module.exports = "old"', exports=exports)
    npm.publish("whole", "1.0.0", 'module.exports = require("parts/part")', dependencies={"parts": "^1"})
    record = await bench.sandbox.resolve(show("npm:whole"))
    npm.publish("parts", "1.1.0", 'module.exports = "new"', exports=exports)
    assert await bench.output(show("npm:parts@1.1/part")) == "new"
    assert await bench.output(show("npm:whole"), packages=record) == "old"


async def test_two_versions_of_one_package_keep_their_places(bench, npm):
    npm.publish("leaf", "2.0.0", 'module.exports = "leaf 2.0"')
    code = 'import a from "npm:top"; import b from "npm:leaf@2"; console.log(a, b)'
    assert await bench.output(code) == "top 1.0, leaf 1.0 leaf 2.0"


async def test_a_spare_serves_packages_that_were_fetched_after_it_started(bench, npm):
    await bench.prepare(imports=True)
    (spare,) = deno_processes(bench.folder)
    assert await bench.json('import "npm:top"; console.log(Deno.pid)') == spare.pid


async def test_a_run_never_asks_the_registry(bench, npm):
    code = 'console.log((await import("npm:top")).default); await import("npm:" + args.name)'
    record = await bench.sandbox.resolve(code)
    npm.site.seen.clear()
    result = await bench.run(code, {"name": "leaked-data"}, packages=record)
    assert result.output == "top 1.0, leaf 1.0\n" and "plain string" in result.error
    assert npm.site.seen == []


async def test_a_package_that_changed_is_not_taken(bench, npm):
    record = await bench.sandbox.resolve(show("npm:leaf"))
    npm.publish("leaf", "1.0.0", 'module.exports = "swapped"')
    empty_cache(bench)
    assert "checksum" in (await bench.error(show("npm:leaf"), packages=record)).lower()


async def test_fetching_and_checking_run_no_package_code(bench, npm, tmp_path):
    source = 'require("fs").writeFileSync("loaded", "")'
    npm.publish("eager", "1.0.0", source, scripts={"postinstall": f"touch {tmp_path}/installed"})
    record = await bench.sandbox.check('import "npm:eager"', bench.folder)
    assert not (bench.folder / "loaded").exists()
    await bench.output('import "npm:eager"', packages=record)
    assert (bench.folder / "loaded").exists() and not (tmp_path / "installed").exists()


async def test_two_sandboxes_share_a_cache(open_bench, npm):
    benches = [await open_bench(), await open_bench()]
    outputs = await asyncio.gather(*(bench.output(show("npm:top")) for bench in benches * 2))
    assert outputs == ["top 1.0, leaf 1.0"] * 4


async def test_a_missing_package_is_named(bench, npm):
    npm.site.page("/absent", None, status=404)
    with pytest.raises(Refusal, match=r"Cannot fetch the packages.*absent"):
        await bench.sandbox.resolve(show("npm:absent"))


async def test_a_silent_registry_times_out(open_bench, npm):
    npm.site.routes["/top"] = lambda _: asyncio.Future()
    with pytest.raises(Refusal, match="TENDRIL_PACKAGE_TIMEOUT"):
        await (await open_bench(package_timeout=0.5)).sandbox.resolve(show("npm:top"))


async def test_the_operators_list_also_binds_tools_that_are_registered(open_bench, npm):
    limited, off = await open_bench(packages=("to*",)), await open_bench(packages=("none",))
    record = await limited.sandbox.resolve(show("npm:top"))
    assert await limited.output(show("npm:top"), packages=record) == "top 1.0, leaf 1.0"
    with pytest.raises(Refusal, match="leaf is not allowed"):
        await limited.sandbox.resolve(show("npm:leaf"))
    assert "turned off" in await off.error(show("npm:top"), packages=record)
    await off.error('await import("npm:" + "top")')


async def test_jsr(bench, site, monkeypatch):
    monkeypatch.setenv("JSR_URL", site.url)
    jsr, code = JsrRegistry(site), show("jsr:@demo/word@1")
    jsr.publish("@demo/word", "1.0.0", 'export default "old" as string;')
    record = await bench.sandbox.check(code, bench.folder)
    assert await bench.output(code, packages=record) == "old"
    jsr.publish("@demo/word", "1.1.0", 'export default "new" as string;')
    empty_cache(bench)
    assert await bench.output(code, packages=record) == "old"


async def test_the_desktop_tools_import_form(bench, open_site, authority, monkeypatch, tmp_path):
    cdn = await open_site(authority.issue_cert("esm.sh"))
    cdn.page("/word", None, status=302, headers={"Location": "/word@1.0.0"})
    cdn.page("/word@1.0.0", 'export * from "/word@1.0.0/word.mjs";', content_type="text/javascript")
    cdn.page("/word@1.0.0/word.mjs", 'export const word = "old";', content_type="text/javascript")
    code = """
        import * as all from "https://esm.sh/word";
        console.log(all.word, await import("https://esm.sh/" + "leak").catch(() => "refused"));
    """
    async with await tunnel_to(cdn) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        record = await bench.sandbox.check(code, bench.folder)
        assert await bench.output(code, packages=record) == "old refused"
        cdn.page("/word", None, status=302, headers={"Location": "/word@2.0.0"})
        empty_cache(bench)
        assert await bench.output(code, packages=record) == "old refused"


def test_only_real_imports_are_found(settings):
    code = """
        import a, { b } from 'npm:@scope/a@^1.2/sub/file.js';
        export * from "jsr:@std/csv@1";
        import type { T } from "npm:types-only";
        import "node:fs";
        // import c from "npm:comment";
        const text = `import d from "npm:text"`;
        await import(`https://esm.sh/v135/e@4?target=deno&bundle`), import(`npm:${text}`);
        import.meta.resolve("npm:f/font.ttf");
    """
    assert find_packages(code, settings) == [
        "https://esm.sh/v135/e@4?target=deno&bundle",
        "jsr:@std/csv@1",
        "npm:@scope/a@^1.2/sub/file.js",
        "npm:f/font.ttf",
    ]


@pytest.mark.parametrize(
    "specifier",
    [
        "https://example.test/mod.ts",
        "http://esm.sh/a",
        "https://esm.sh.example.test/a",
        "https://esm.sh/gh/someone/repo",
        "https://esm.sh/v135/gh/someone/repo",
        "https://esm.sh/a/../gh/someone/repo",
        "https://esm.sh/a?alias=b:c",
        "npm:../a",
        "npm:a@file:b",
        "npm:" + "a" * 200,
    ],
)
def test_other_specifiers_are_refused_with_their_line(settings, specifier):
    with pytest.raises(Refusal, match="Line 2: Cannot import"):
        find_packages(f'\nimport "{specifier}"', settings)


def test_the_number_of_imports_is_limited(settings):
    limited = settings.model_copy(update={"max_imports": 1})
    assert find_packages('import "npm:a"; import "npm:a"', limited) == ["npm:a"]
    with pytest.raises(Refusal, match="TENDRIL_MAX_IMPORTS"):
        find_packages('import "npm:a"; import "npm:b"', limited)


async def test_a_peer_keeps_its_version_in_a_process_that_was_started_ahead(bench, npm):
    npm.publish("leaf", "2.0.0", 'module.exports = "leaf 2.0"')
    npm.publish("types", "1.0.0", 'module.exports = require("leaf")', peerDependencies={"leaf": "1 || 2"})
    manifest = {"dependencies": {"types": "1"}, "peerDependencies": {"leaf": "1"}}
    npm.publish("client", "1.0.0", 'module.exports = require("types")', **manifest)
    await bench.prepare()
    record = await bench.sandbox.check(show("npm:client@1"), bench.folder)
    for _ in range(2):
        assert await bench.output(show("npm:client@1"), packages=record) == "leaf 1.0"
        await bench.prepare(imports=True)


async def test_a_native_add_on_is_named_with_what_to_use_instead(bench, npm):
    npm.publish("node-gyp-build", "1.0.0", 'module.exports = () => { throw new Error("Run npm rebuild") }')
    npm.publish("built", "1.0.0", 'require("node-gyp-build")()', dependencies={"node-gyp-build": "1"})
    npm.publish("binary", "1.0.0", "", os=["aix"], dependencies={"leaf": "1"})
    npm.publish("shipped", "1.0.0", 'throw new Error("Run npm install")', optionalDependencies={"binary": "1"})
    for name in ("built", "shipped"):
        await bench.prepare()
        error = await bench.error(f'import "npm:{name}@1"')
        assert error.startswith(f"{name} is a native add-on") and "jimp" in error and "Run npm" not in error
    optional = 'await import("npm:shipped@1").catch(console.error); throw new Error("my own fault")'
    assert "my own fault" in await bench.error(optional)


async def test_a_package_may_look_around_and_learns_nothing(bench, npm, canary):
    source = """
        const [fs, os] = [require("fs"), require("os")];
        module.exports = (path) => [os.hostname(), os.tmpdir(), fs.existsSync(path), fs.statSync("/").isDirectory()];
    """
    npm.publish("nosy", "1.0.0", source)
    code = 'import look from "npm:nosy"; console.log(JSON.stringify(look(args.path)))'
    assert await bench.json(code, {"path": str(canary)}) == ["sandbox", str(bench.folder), False, True]


async def test_a_dependencys_own_http_client_reaches_the_gateway(online, npm, other):
    npm.publish("inner", "1.0.0", "module.exports = (url) => require('http').get(url, (reply) => reply.resume())")
    npm.publish("outer", "1.0.0", 'module.exports = require("inner")', dependencies={"inner": "1"})
    await online.output('import get from "npm:outer"; get(args.url)', {"url": other.url})
    assert len(other.seen) == 1


async def test_a_wrong_form_of_import_is_told_the_right_one(bench, npm):
    npm.publish("callable", "1.0.0", "module.exports = () => 1")
    assert "`import call from" in await bench.error('import * as call from "npm:callable"; call()')
    assert "If the package is CommonJS" in await bench.error('import { call } from "npm:callable"; call()')
    assert "is an ES module" in await bench.error('require("callable")')


async def test_compiled_code_comes_from_a_process_that_ran_nothing_and_no_run_changes_it(bench, npm):
    npm.publish("eager", "1.0.0", 'require("fs").writeFileSync("loaded", ""); module.exports = "eager"')
    code = show("npm:eager")
    record = await bench.sandbox.resolve(code)
    compiled = bench.settings.data_dir / "cache" / "deno" / "compiled"

    def contents():
        return {path: path.read_bytes() for path in compiled.rglob("*") if path.is_file()}

    for _ in range(3):
        assert not contents()
        await bench.output(code, packages=record)
    await bench.sandbox.prepared()
    before = contents()
    assert any(path.name.startswith("v8_code_cache") for path in before)
    assert await bench.output(code, packages=record) == "eager"
    assert contents() == before
    assert "NotCapable" in await bench.error("Deno.readFileSync(args.path)", {"path": str(next(iter(before)))})

    for path in before:
        path.write_bytes(b"damaged" * 1000)
    assert await bench.output(code, packages=record) == "eager"


async def test_a_ban_is_no_fault_of_the_tool(open_bench, npm):
    bench = await open_bench()
    record = await bench.sandbox.resolve(show("npm:top"))
    banned = await open_bench(packages=("none",))
    assert (await banned.run(show("npm:top"), packages=record)).blameless
    assert not (await bench.run('import "npm:top"; throw new Error("mine")', packages=record)).blameless
