"""The README, the docs and the notebooks: examples run, commands parse, and names exist."""

import inspect
import pkgutil
import re
import shlex
from pathlib import Path
from unittest.mock import patch

import nbformat
import pytest

import jaxsep as js
from jaxsep.calibration.methods import BUILT_IN
from jaxsep.cli.main import make_parser
from jaxsep.sky.emission import LAWS
from jaxsep.sky.instruments import PRESETS

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def each(paths):
    return pytest.mark.parametrize("path", list(paths), ids=lambda path: path.name)


def fences(path, languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", path.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def examples(path):
    if path.suffix == ".ipynb":
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        return [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return fences(path, ["python", "py"])


def commands(path):
    """The arguments of each `jaxsep ...` in a shell block, with 1 for any variable."""
    script = "".join(fences(path, ["sh", "bash", ""])).replace("\\\n", " ")
    lines = re.findall(r"^(?:[^#\n]*?[ /])?jaxsep ([^&|>;\n]+)", script, re.MULTILINE)
    return [shlex.split(re.sub(r"\$\{?\w+\}?", "1", line), comments=True) for line in lines]


@each(filter(examples, PAGES + NOTEBOOKS))
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in fences(path, ["toml"]):  # One that starts with its name is saved under it.
        if named := re.match(r"# (\S+\.toml)\n", text):
            Path(named[1]).write_text(text, "utf-8")
    names = {}
    with patch.dict(BUILT_IN), patch.dict(PRESETS), patch.dict(LAWS):  # code.md adds to them
        for example in examples(path):
            exec(compile(example, path.name, "exec"), names)


@each(filter(commands, PAGES))
def test_commands_parse(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gains.json").write_text('{"gains": [1, 1]}')  # The parser itself reads this one.
    for words in commands(path):
        assert make_parser().parse_args(words).run


@each(PAGES)
def test_links_lead_somewhere(path):
    prose = re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []


@each(ROOT.glob("docs/**/*.md"))
def test_names_in_the_prose_exist(path):
    for name in re.findall(r"`(?:js|jaxsep)((?:\.\w+)+)", path.read_text("utf-8")):
        pkgutil.resolve_name("jaxsep" + name)


def test_every_public_name_is_in_the_reference_with_a_docstring():
    pages = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/api/*.md"))
    shown = re.findall(r"^::: (\S+)", pages, re.MULTILINE)
    rooms = [f"jaxsep.{room.name}" for room in pkgutil.iter_modules(js.__path__) if room.ispkg]
    missing = []
    for room in map(pkgutil.resolve_name, ["jaxsep", *rooms]):
        for name in getattr(room, "__all__", ()):
            value = getattr(room, name)
            page = value.__name__ if inspect.ismodule(value) else room.__name__
            # A dataclass or a named tuple without a docstring gets its signature as one.
            if page not in shown or (value.__doc__ or f"{name}(").startswith(f"{name}("):
                missing.append(f"{room.__name__}.{name}")
    assert missing == []
