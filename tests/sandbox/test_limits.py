import gzip

import pytest

from tendril_bot.sandbox import Folder

FILL = "for (let i = 0; i < args.n; i++) "
FLOODS = {
    "time": ({"tool_timeout": 0.5}, "await new Promise((done) => setTimeout(done, 1e6))", "time limit of 0.5 seconds"),
    "cpu": ({"tool_cpu_seconds": 1}, "while (true);", "CPU limit of 1 seconds (TENDRIL_TOOL_CPU_SECONDS)"),
    "stdout": ({"tool_output_mb": 0.1}, 'while (true) console.log("x".repeat(999))', "output limit of 0.1 MB"),
    "stderr": ({"tool_output_mb": 0.1}, 'while (true) console.error("x".repeat(999))', "output limit of 0.1 MB"),
}


@pytest.mark.parametrize(("limit", "code", "words"), FLOODS.values(), ids=FLOODS)
async def test_an_endless_tool_is_ended(open_bench, limit, code, words):
    bench = await open_bench(**limit)
    result = await bench.run(f'console.log("began"); {code}')
    assert not result.ok and words in result.error
    assert result.output.startswith("began") and len(result.output) <= 0.1 * 2**20


@pytest.mark.parametrize(
    "megabyte",
    [
        "new Uint8Array(2 ** 20).fill(1)",
        "new Array(2 ** 17).fill(0.5)",
        "new Uint8Array(new SharedArrayBuffer(2 ** 20)).fill(1)",
        "new Blob([new Uint8Array(2 ** 20).fill(1)])",
    ],
)
async def test_memory(open_bench, megabyte):
    bench = await open_bench(tool_memory_mb=128)
    code = f"const kept = []; {FILL} kept.push({megabyte}); console.log(kept.length)"
    assert await bench.output(code, {"n": 20}) == "20"
    assert "memory limit of 128 MB (TENDRIL_TOOL_MEMORY_MB)" in await bench.error(code, {"n": 1000})


async def test_file_size(open_bench):
    bench = await open_bench(tool_file_mb=1)
    code = 'Deno.writeFileSync("a", new Uint8Array(args.n))'
    await bench.output(code, {"n": 2**20})
    assert "file size limit of 1 MB" in await bench.error(code, {"n": 2**20 + 1})


@pytest.mark.parametrize(("size", "few", "many"), [(100_000, 5, 20), (0, 100, 1e9)])
async def test_folder_size(open_bench, size, few, many):
    bench = await open_bench(thread_folder_mb=1)
    code = FILL + f"Deno.writeFileSync(`out/${{args.name}}${{i}}`, new Uint8Array({size}))"
    await bench.output(code, {"n": few, "name": "kept"})
    result = await bench.run(code, {"n": many, "name": "excess"})
    assert "1 MB for this thread's folder" in result.error and result.files == ()
    assert {path.name for path in (bench.folder / "out").iterdir()} == {f"kept{i}" for i in range(few)}


async def test_a_run_over_the_quota_does_not_cost_a_file_that_it_only_moved(open_bench):
    bench = await open_bench(thread_folder_mb=1)
    bench.folder.mkdir(parents=True)
    (bench.folder / "upload.csv").write_text("a,b")
    code = """Deno.mkdirSync("new"); Deno.renameSync("upload.csv", "new/moved.csv");
        Deno.writeFileSync("new/big", new Uint8Array(2_000_000));"""
    assert "1 MB for this thread's folder" in await bench.error(code)
    assert [(each.name, each.read_text()) for each in (bench.folder / "new").iterdir()] == [("moved.csv", "a,b")]

    nest = 'const to = "d/".repeat(300); Deno.mkdirSync(to, { recursive: true }); Deno.renameSync("new", `${to}new`);'
    assert "1 MB for this thread's folder" in await bench.error(nest)
    assert not (bench.folder / "d").exists()


async def test_a_full_folder_can_still_be_read(open_bench):
    bench = await open_bench(thread_folder_mb=1)
    bench.folder.mkdir(parents=True)
    (bench.folder / "big").write_bytes(bytes(2_000_000))
    assert await bench.output('console.log(Deno.readFileSync("big").length)') == "2000000"


async def test_requests(open_bench, site):
    bench = await open_bench(tool_requests=3, private_hosts=(site.host,))
    code = FILL + "await fetch(args.url)"
    await bench.output(code, {"n": 3, "url": site.url})
    assert "limit of 3 requests" in await bench.error(code, {"n": 9, "url": site.url})
    assert len(site.seen) == 6


async def test_upload(open_bench, site):
    bench = await open_bench(tool_upload_mb=1, private_hosts=(site.host,))
    code = FILL + 'await (await fetch(args.url, { method: "POST", body: "x".repeat(600_000) })).text()'
    assert "upload limit of 1 MB" in await bench.error(code, {"n": 2, "url": site.url})
    assert len(site.seen) == 1


async def test_download_counts_unpacked_bytes(open_bench, site):
    bench = await open_bench(tool_download_mb=1, private_hosts=(site.host,))
    site.page("/", gzip.compress(bytes(600_000)), headers={"Content-Encoding": "gzip"})
    code = FILL + "console.log((await (await fetch(args.url)).bytes()).length)"
    result = await bench.run(code, {"n": 2, "url": site.url})
    assert result.output == "600000\n"
    assert "download limit of 1 MB" in result.error


async def test_an_overflow_costs_no_file_that_was_there(open_bench):
    bench = await open_bench(thread_folder_mb=1)
    Folder(bench.folder, bench.settings).attach("shared.csv", b"a" * 600_000)
    await bench.output('Deno.writeTextFileSync("log", "kept")')
    code = """Deno.writeFileSync("shared.csv", new Uint8Array(700_000));
        Deno.writeFileSync("log", new Uint8Array(900_000), { append: true });"""
    assert "1 MB for this thread's folder" in await bench.error(code)
    assert (bench.folder / "shared.csv").read_bytes() == b"a" * 600_000
    assert (bench.folder / "log").read_text() == "kept"


async def test_tidying_the_folder_leaves_the_originals(bench):
    folder = Folder(bench.folder, bench.settings)
    folder.attach("a.csv", b"first")
    code = """await Deno.makeTempFile(); Deno.mkdirSync("a/b", { recursive: true });
        for (const tidy of [
            () => Deno.writeTextFileSync(".originals/a.csv", ""),
            () => Deno.renameSync(".originals", "old"),
            () => Deno.removeSync(".originals", { recursive: true }),
            () => Deno.removeSync(__workspace, { recursive: true }),
            () => Deno.removeSync("a.csv"),
        ]) try { tidy() } catch {}"""
    await bench.output(code)
    assert folder.attach("a.csv", b"second") == "a-2.csv"
    assert folder.read(".originals/a.csv", 9) == b"first"


async def test_a_long_job_may_work_at_the_same_rate(open_bench, site):
    bench = await open_bench(tool_requests=3, tool_cpu_seconds=1, private_hosts=(site.host,))
    await bench.prepare()
    code = FILL + "await fetch(args.url); while (process.cpuUsage().user < 1.2e6);"
    await bench.output(code, {"n": 30, "url": site.url}, timeout=450)
    assert "limit of 6 requests" in await bench.error(code, {"n": 7, "url": site.url}, timeout=90)
