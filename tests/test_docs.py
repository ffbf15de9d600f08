"""The manual's links hold, and its examples are run or, where they need a cluster, parsed."""

import re
import runpy
import shlex
import tomllib

import pytest
import typer.main

import kletter_hpc
from docs.configuration import page
from kletter_hpc import load_config
from kletter_hpc.cli.commands import app
from tests.doubles.text import documents
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [block for path in PAGES for block in re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)]


def test_the_docs_are_current_and_their_links_hold():
    assert (ROOT / "docs" / "configuration.md").read_text() == page(), "run `make docs`"
    for file in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", file.read_text()):
            linked = file.parent / target if target else file
            assert linked.exists(), f"{file.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_every_command_line_is_one_that_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inline = [line for path in PAGES for line in re.findall(r"`(kletter \w+ [^`]+|make [^`]+)`", path.read_text())]
    lines = [shlex.split(line.rstrip("\\"), comments=True) for line in [*"".join(examples("sh")).splitlines(), *inline]]
    commands = [words[1:] for words in lines if words[:1] == ["kletter"]]
    assert len(commands) > 40
    for words in commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, words
    for target in (words[1] for words in lines if words[:1] == ["make"]):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("example", examples("toml"), ids=lambda example: example.split()[0])
def test_every_piece_of_a_config_is_valid(project, example):
    tables = tomllib.loads(example)
    assert load_config(project.set(quality={}, **tables).config).tables().keys() >= tables.keys() - {"tune", "redo"}


def test_the_python_example_runs(project, monkeypatch, capsys):
    project.write(documents(3))
    (project.folder / "example.py").write_text(next(code for code in examples("python") if "b200.toml" in code))
    project.config.rename(project.folder / "b200.toml")
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(
        kletter_hpc, "submit", lambda config, shards, wait: kletter_hpc.run(config, shards=shards), False
    )
    runpy.run_path("example.py", run_name="__main__")
    assert len(capsys.readouterr().out.splitlines()) >= 4
