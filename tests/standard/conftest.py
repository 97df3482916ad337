"""Runs the standard tools through the real sandbox, with their real packages."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import jsonschema
import pytest

from tendril_bot.domain import Refusal
from tendril_bot.running.fonts import font_path
from tendril_bot.sandbox import Folder, Job, Sandbox
from tendril_bot.settings import Settings
from tests.sandbox.harness import serve_site

STARTER = Path(__file__).parents[2] / "registry" / "starter"
ENTRIES = {entry["name"]: entry for entry in json.loads((STARTER / "index.json").read_bytes())["capabilities"]}


@pytest.fixture(scope="session")
def package_cache(tmp_path_factory):
    """One data folder for all these tests, and each tool's record of its packages."""
    return tmp_path_factory.mktemp("standard"), {}


@pytest.fixture
def folder(tmp_path, settings):
    return Folder(tmp_path / "thread", settings)


@pytest.fixture
async def site():
    async with serve_site() as served:
        yield served


@dataclass
class StandardTools:
    """Runs a standard tool, and stands behind its `tools.call`."""

    sandbox: Sandbox
    folder: Folder
    records: dict[str, str]
    fonts: list[str] = field(default_factory=list)

    async def run_code(self, code, args, **options):
        if code not in self.records:
            self.records[code] = await self.sandbox.check(code, self.folder.path)
        return await self.sandbox.run(Job(code, args, self.folder.path, self.records[code], tools=self, **options))

    async def run(self, name, args, is_child=False):
        entry = ENTRIES[name]
        jsonschema.validate(args, entry["parameters"])
        code = (STARTER / entry["tool_path"]).read_text(encoding="utf-8")
        return await self.run_code(code, args, hosts=entry.get("hosts"), is_child=is_child)

    async def call(self, name, args):
        if name == "font.file":
            self.fonts.append(args["family"])
            return await font_path(self.sandbox, args["family"])
        result = await self.run(name, args, is_child=True)
        if not result.ok:
            raise Refusal(result.error)
        return result.output


@pytest.fixture
async def standard(package_cache, folder, site):
    data_dir, records = package_cache
    # A busy machine stretches a run's time, but not its CPU or its memory.
    async with Sandbox(Settings(data_dir=data_dir, private_hosts=(site.host,), tool_timeout=300)) as sandbox:
        yield StandardTools(sandbox, folder, records)


@pytest.fixture
def run(standard):
    return lambda name, **args: standard.run(name, args)
