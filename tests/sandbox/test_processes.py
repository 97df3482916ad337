import asyncio
import sys

import psutil
import pytest

from tendril_bot.sandbox import Job, Sandbox
from tests.sandbox.harness import deno_processes, until

PID = "console.log(Deno.pid)"
SPIN = 'Deno.writeTextFileSync("began", ""); while (true);'


async def test_a_spare_serves_the_check_and_then_one_run(bench):
    await bench.prepare()
    (spare,) = deno_processes(bench.folder)
    await bench.sandbox.check(PID, bench.folder)
    assert await bench.json(PID) == spare.pid
    await bench.prepare()
    (next_spare,) = deno_processes(bench.folder)
    assert await bench.json(PID) == next_spare.pid != spare.pid


async def test_a_spare_that_died_is_replaced(bench):
    await bench.prepare()
    (spare,) = deno_processes(bench.folder)
    spare.kill()
    await until(lambda: not spare.is_running())
    assert await bench.json(PID) != spare.pid


async def test_spares_are_bounded_and_a_release_makes_room(open_bench):
    bench = await open_bench(max_spares=2)
    for number in range(100):
        bench.sandbox.prepare(bench.folder / f"{number:03}")
    await bench.sandbox.prepared()
    assert len(deno_processes(bench.folder)) == 2
    bench.sandbox.release(bench.folder / "000")
    await until(lambda: deno_processes(bench.folder / "002") and not deno_processes(bench.folder / "000"))
    assert sorted(path.name for path in bench.folder.iterdir()) == ["000", "001", "002"]


async def test_a_run_makes_room_for_another_threads_spare_and_gets_no_second(open_bench):
    bench = await open_bench(max_spares=1)
    await bench.prepare()
    bench.sandbox.prepare(bench.folder.with_name("waiting"))
    await bench.output(PID)
    await bench.sandbox.prepared()
    assert not deno_processes(bench.folder)
    assert deno_processes(bench.folder.with_name("waiting"))


async def test_spares_expire(open_bench):
    bench = await open_bench(spare_seconds=1)
    await bench.prepare()
    assert bench.folder.exists()
    await until(lambda: not deno_processes(bench.folder))


async def test_spares_can_be_turned_off(open_bench):
    bench = await open_bench(max_spares=0)
    await bench.prepare()
    assert not deno_processes(bench.folder)
    assert await bench.json(PID)


async def test_runs_are_bounded(open_bench):
    bench = await open_bench(max_runs=2)
    code = """
        Deno.writeTextFileSync("log", "(", { append: true });
        while (Deno.readTextFileSync("log").length < 2);
        await new Promise((done) => setTimeout(done, 200));
        Deno.writeTextFileSync("log", ")", { append: true });
    """
    await asyncio.gather(*(bench.output(code) for _ in range(6)))
    log = (bench.folder / "log").read_text()
    assert max(log[:end].count("(") - log[:end].count(")") for end in range(len(log))) == 2


@pytest.mark.parametrize("has_begun", [True, False])
async def test_cancelling_kills_the_process_and_frees_its_slot(open_bench, has_begun):
    bench = await open_bench(max_runs=1, tool_cpu_seconds=999, tool_timeout=999)
    task = asyncio.create_task(bench.sandbox.run(Job(SPIN, {}, bench.folder)))
    await (until((bench.folder / "began").exists) if has_begun else asyncio.sleep(0))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await bench.json(PID)
    await until(lambda: not deno_processes(bench.folder))


async def test_closing_leaves_no_process_and_no_open_file(settings):
    async def use():
        async with Sandbox(settings) as sandbox:
            sandbox.prepare(settings.data_dir / "idle")
            assert (await sandbox.run(Job("await state.get('a').catch(() => {})", {}, settings.data_dir / "a"))).ok

    me = psutil.Process()
    await use()
    before = me.num_fds(), set(me.children())
    await use()
    await until(lambda: me.num_fds() <= before[0] and set(me.children()) <= before[1])


BOT = f"""
import asyncio, sys
from tendril_bot.sandbox import Job, Sandbox
from tendril_bot.settings import Settings

async def main(settings):
    async with Sandbox(settings) as sandbox:
        sandbox.prepare(settings.data_dir / "idle")
        await sandbox.prepared()
        await sandbox.run(Job({SPIN!r}, {{}}, settings.data_dir / "busy"))

asyncio.run(main(Settings(data_dir=sys.argv[1], tool_cpu_seconds=100)))
"""


async def test_no_child_outlives_a_killed_bot(tmp_path):
    bot = await asyncio.create_subprocess_exec(sys.executable, "-c", BOT, tmp_path)
    try:
        await until((tmp_path / "busy" / "began").exists)
        assert len(deno_processes(tmp_path, bot.pid)) == 2
        children = psutil.Process(bot.pid).children()
    finally:
        bot.kill()
        await bot.wait()
    await until(lambda: all(map(has_ended, children)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
