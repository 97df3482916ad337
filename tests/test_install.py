"""Tendril installed outside the checkout does its main job. The dependencies are this environment's, to stay quick."""

import shutil
import subprocess
import sys

import pytest

from tendril_bot.slack.api.manifest import bot_scopes, manifest_yaml
from tests.cli.conftest import model, slack, tendril
from tests.cli.program import ADD, ROOT, WAIT_SECONDS
from tests.harness import build

__all__ = ["model", "slack", "tendril"]

PACKAGED = ("pyproject.toml", "README.md", "LICENSE", "manifest.yml", ".gitignore")


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def wheel(scratch):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", scratch, ROOT)
    [built] = scratch.glob("*.whl")
    return built


def git_url(scratch):
    """A repository of the files as they are now, committed or not."""
    shutil.copytree(ROOT / "tendril_bot", scratch / "tendril_bot")
    shutil.copytree(ROOT / "registry" / "starter", scratch / "registry" / "starter")
    for path in ROOT.iterdir():
        if path.name in PACKAGED:
            shutil.copy(path, scratch)
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Release"]):
        run("git", *identity, *command, cwd=scratch)
    return f"git+{scratch.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
async def test_an_installed_copy_builds_and_runs_a_tool(source, tendril, slack, model, tmp_path_factory):
    target, release = tmp_path_factory.mktemp("installed"), source(tmp_path_factory.mktemp("release"))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, release)
    tendril.command = [target / "bin" / "tendril"]
    tendril.env |= slack.env | {"PYTHONPATH": str(target)}
    where = "import tendril_bot; print(tendril_bot.__file__)"
    assert run(sys.executable, "-c", where, env=tendril.env, cwd=tendril.folder).startswith(str(target))
    assert (await tendril.ok("manifest")).out == manifest_yaml()
    assert "await fetch(" in (await tendril.ok("tools", "show", "read_page")).out

    slack.scopes = set(bot_scopes())
    model.script(build("add", ADD, {"a": 20, "b": 22}), lambda asked: f"It is {asked.last_results[0].split()[-1]}.")
    async with tendril.started() as bot:
        await slack.until(lambda: slack.connects, WAIT_SECONDS)
        thread = await slack.mention(slack.alice, slack.general, "add 20 and 22")
        await slack.wait_for(slack.general, thread, "It is 42.", WAIT_SECONDS)

        beside = await tendril.ok("tools", "run", "add", '{"a": 1, "b": 2}', "--workspace", slack.workspace)
        assert beside.out == "3\n"
        await tendril.ok("backup", "saved.tar.gz")
        assert "A bot is running" in await tendril.refused("restore", "saved.tar.gz")

        bot.terminate()
        assert await bot.wait() == 0

    assert model.requests[0].system.startswith(
        (ROOT / "tendril_bot/agent/prompt.md").read_text("utf-8").partition("$")[0]
    )
    assert slack.violations == []
