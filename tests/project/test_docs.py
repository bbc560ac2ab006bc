"""The manual's examples run, and its commands, links and names exist."""

import re
import shlex
from pathlib import Path

import pytest

import paperlib
from paperlib import report
from paperlib.notebook import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = {page: page.read_text("utf-8") for page in PAGES}


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in TEXT[p]], ids=lambda p: p.name)
def test_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", TEXT[page], re.DOTALL):
        exec(compile(example, page, "exec"), namespace)
    assert len(namespace) > 1


def test_every_training_command_asks_for_trials(tmp_path, capsys):
    commands = re.findall(r"paperlib (?:run|status) ([a-z][^`#\n]*)", "\n".join(TEXT.values()))
    assert len(commands) > 5
    for command in {command for command in commands if ".ipynb" not in command}:
        words = shlex.split(re.sub(r"\$\w+", "0", command))
        assert cli.main(["status", *words, "--output", str(tmp_path)]) == 0, command
        assert re.search(r" 0 +0 +[1-9]", capsys.readouterr().out), command


def test_links_lead_somewhere():
    notebooks = {path: path.read_text("utf-8") for path in ROOT.glob("notebooks/*.ipynb")}
    for page, text in (TEXT | notebooks).items():
        for target, section in re.findall(r"\]\(([\w./-]+\.\w+|)(?:#([\w-]+))?\)", text):
            linked = (page.parent / target).resolve() if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"(?m)^#+ (.*)", TEXT.get(linked, "").lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not section or section in anchors, f"{page.name} links to {target}#{section}"
    contents = notebooks.pop(ROOT / "notebooks/index.ipynb")
    assert all(f"({path.name})" in contents for path in notebooks)


def test_every_public_name_is_documented():
    manual = "\n".join(text for page, text in TEXT.items() if page.parent.name == "docs")
    assert not [name for name in paperlib.__all__ + report.__all__ if f"`{name}(" not in manual]
