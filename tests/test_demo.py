import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def without_figures(text):
    """Ports, times and token counts differ from run to run."""
    return re.sub(r"[\d.,]+( m?s\b)?", "", text)


def test_the_readme_shows_what_the_demo_prints():
    demo = subprocess.run([sys.executable, "-m", "tests.demo"], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "The model is scripted" in demo.stdout
    assert demo.stdout.count("Built “service status”") == 1
    assert "Since noon." in demo.stdout
    digest = demo.stdout.rpartition("──")[2]
    assert "export bug" in digest and "certificate" not in digest and "no model" in digest
    [shown] = re.findall(r"```text\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    # The README has one story, without the steps' details.
    printed = iter(without_figures(demo.stdout).splitlines())
    for line in without_figures(shown).splitlines():
        assert any(each.startswith(line.removesuffix(" ──")) for each in printed), line
