"""Skills are versions in the registry, and travel as Agent Skills folders."""

import pytest
import yaml

from tendril_bot.domain import Refusal
from tendril_bot.registry import ExportReport, ImportReport
from tests.registry.cast import ANA, BEN, build, dm, listed, operator, public

POSTMORTEM = {"name": "write_postmortem", "capability": "How we write a postmortem.", "triggers": ["after an outage"]}
STEPS = "# Postmortem\n\nStart with the impact. Blame nobody."


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    return folder


async def test_a_skill_is_found_followed_changed_and_rolled_back(client):
    ana, ben = public(ANA), public(BEN)
    text = STEPS + " More." * 4000
    assert await client.register(ana, definition=POSTMORTEM, instructions=text) == (
        "Stored write_postmortem v1.\nIt is in use."
    )
    assert (await client.match(ben, "write_postmortem"))["skill"]
    assert (await client.registry.search(ben, "we had an outage"))[0].name == "write_postmortem"
    report = await client.call(ben, "execute", name="write_postmortem", final=True)
    assert report.text.endswith(text) and report.answer is None

    assert "owner accepts" in await client.edit(ben, "write_postmortem", {"old": "nobody", "new": "Ana"})
    [card] = client.progress.approvals
    assert "Blame nobody" in await client.run(ana, "write_postmortem")
    await client.services.approvals.decide(ana, card.id, approve=True)
    assert "Blame Ana" in await client.run(ana, "write_postmortem")
    await client.registry.management.rollback(ana, "write_postmortem")
    assert "Blame nobody" in await client.run(ben, "write_postmortem")


async def test_a_private_skill_stays_private_until_it_is_shared(client):
    await client.register(dm(ANA), definition=POSTMORTEM, instructions=STEPS)
    assert "no tool named" in await client.run(public(BEN), "write_postmortem")
    await client.registry.management.share(dm(ANA), "write_postmortem")
    assert (await client.run(public(BEN), "write_postmortem")).endswith(STEPS)


async def test_what_does_not_apply_to_a_skill_is_refused(client):
    for given, cause in [
        ({"definition": POSTMORTEM | {"secrets": ["TOKEN"]}}, "only gives instructions"),
        ({"code": "1"}, "not both"),
        ({"keep": False}, "always kept"),
        ({"instructions": f"Use ghp_{'x' * 36}"}, "GitHub token"),
    ]:
        assert cause in await client.register(public(ANA), **{"definition": POSTMORTEM, "instructions": STEPS} | given)
    assert await listed(client.registry, public(ANA)) == []


async def test_agent_skills_are_imported_with_the_documents_that_they_name(registry, tmp_path):
    description = "Fills forms. " * 78
    head = f"\ufeff---\nname: pdf-forms\ndescription: >-\n  {description}End.\nmetadata:\n  version: 1.10\n---\n"
    files = {
        "a/pdf-forms/SKILL.md": f"{head}Read docs/fields.md, then run fill.py.\n".replace("\n", "\r\n"),
        "a/pdf-forms/docs/fields.md": "Dates are ISO.",
        "a/pdf-forms/fill.py": "print(1)",
        "a/pdf-forms/unnamed.md": "Not part of it.",
        "bare/SKILL.md": "Only text.",
        "colon/SKILL.md": "---\ndescription: Use when: ever\n---\nText.",
        "vague/SKILL.md": "---\nname: vague\n---\nText.",
    }
    report = await registry.exchange.import_folder(operator(), put(tmp_path / "in", files))
    assert (report.added, report.left_out) == (1, [str(tmp_path / "in/a/pdf-forms/fill.py")])
    for problem, cause in zip(report.problems, ("two lines of ---", "colon in quotes", "`description`"), strict=True):
        assert cause in problem
    assert await registry.source(await registry.get(public(BEN), "pdf_forms")) == (
        "Read docs/fields.md, then run fill.py.\n\n# docs/fields.md\n\nDates are ISO."
        "\n\nThese files are not available here: fill.py."
    )
    assert (await registry.exchange.import_folder(operator(), tmp_path / "in/a/pdf-forms")).unchanged == 1

    await registry.exchange.export_folder(operator(), tmp_path / "out")
    front = yaml.safe_load((tmp_path / "out/skills/pdf-forms/SKILL.md").read_text().split("---")[1])
    assert front == {"name": "pdf-forms", "description": f"{description}End.", "metadata": {"version": "1.10"}}


async def test_an_export_holds_private_tools_and_skills_only_on_request(client, tmp_path):
    registry = client.registry
    await client.register(public(ANA), definition=POSTMORTEM, instructions=STEPS)
    await client.register(dm(BEN), definition=POSTMORTEM, instructions="Mine alone.")
    await build(registry, dm(BEN), code="mine()")

    assert await registry.exchange.export_folder(operator(), tmp_path / "open") == ExportReport(
        exported=1, private_left_out=2
    )
    written = "".join(path.read_text() for path in (tmp_path / "open").rglob("*.*"))
    assert STEPS in written and "mine" not in written.lower() and BEN.id not in written

    await registry.exchange.export_folder(operator(), tmp_path / "all", with_private=True)
    assert await registry.exchange.import_folder(operator(), tmp_path / "all") == ImportReport(unchanged=3)
    assert await registry.exchange.import_folder(operator("T2"), tmp_path / "all") == ImportReport(added=3)
    for caller, owner in ((public(ANA, workspace="T2"), ANA), (dm(BEN, workspace="T2"), BEN)):
        skill = await registry.get(caller, "write_postmortem")
        assert (skill.kind, skill.owner, skill.definition.triggers) == ("skill", owner.id, ("after an outage",))
    with pytest.raises(Refusal, match="holds private tools"):
        await registry.exchange.export_folder(operator(), tmp_path / "all")
