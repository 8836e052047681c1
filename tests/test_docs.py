"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import dataclasses
import inspect
import json
import re
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import typer

import mbctl
from mbctl.cli.main import app, main
from mbctl.logs.options import ReadOptions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "notebooks/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
API = (ROOT / "docs/api.md").read_text("utf-8")
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
ROLES = {"inputs": ["air"], "disturbances": ["coal"], "outputs": ["o2"]}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def commands_of(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


COMMANDS = dict(commands_of(typer.main.get_command(app)))


def named_command(line):
    """The command that a line after `mbctl` begins with."""
    found = [name for name in COMMANDS if f"{line} ".startswith(f"{name} ")]
    assert found, f"no such command: mbctl {line}"
    return found[0]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def flags_of(command):
    return {"--help"}.union(*(each.opts + each.secondary_opts for each in command.params))


def shell_lines(block):
    """What follows `mbctl` on each line that calls it."""
    joined = block.replace("\\\n", " ")
    return re.findall(r"^(?:python -m )?mbctl (.+?)(?: +#.*)?$", joined, re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """One run of the demo, whose files the manual's examples use."""
    folder = tmp_path_factory.mktemp("demo")
    printed = folder / "printed.json"
    with (
        chdir(folder),
        printed.open("w") as out,
        redirect_stdout(out),
        pytest.raises(SystemExit) as stop,
    ):
        main(["demo", "--json"])
    assert stop.value.code == 0
    return SimpleNamespace(folder=folder / "mbctl-demo", outcomes=json.loads(printed.read_text()))


@pytest.fixture(scope="module")
def export(demo):
    """The demo's log as the workbook that the examples call the user's own."""
    path = demo.folder.parent / "boiler.xlsx"
    pd.read_csv(demo.folder / "log.csv").to_excel(path, index=False)
    return path


@pytest.fixture
def checkout(demo, export, tmp_path, monkeypatch):
    """The folder of a user who has run the demo.

    Several pages fit the demo's log with the defaults, which is the fit that the demo has just
    made. Those calls get its model; any other call is fitted.
    """
    for folder in (demo.folder, ROOT / "envs", ROOT / "controllers"):
        shutil.copytree(folder, tmp_path / folder.name)
    shutil.copy(export, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as `python -m mbctl` does
    known, fit = mbctl.read_log(demo.folder / "log.csv", **ROLES), mbctl.fit
    defaults = {name: each.default for name, each in inspect.signature(fit).parameters.items()}

    def is_known(log):
        if (log.signals.names, len(log)) != (known.signals.names, len(known)):
            return False
        return np.allclose(log.to_frame(), known.to_frame(), equal_nan=True)

    def fit_once(log, model=None, **options):
        changed = {name for name, value in options.items() if value != defaults[name]}
        if model or changed - {"progress"} or not is_known(log):
            return fit(log, model, **options)
        return dataclasses.replace(mbctl.load(demo.folder / "furnace.mbctl"), signals=log.signals)

    monkeypatch.setitem(vars(mbctl), "fit", fit_once)


def test_the_demo_writes_one_self_contained_report(demo):
    outcomes = demo.outcomes
    assert outcomes["MPC"]["error"] < outcomes["ratio + PI"]["error"] < outcomes["PI"]["error"]
    page = (demo.folder / "report.html").read_text("utf-8")
    assert f"{outcomes['MPC']['error']:.3f}" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if re.search("^(```python|mbctl |python -m)", page.read_text("utf-8"), re.M)
    ],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_page_runs_from_top_to_bottom(page, checkout, command):
    text, namespace = page.read_text("utf-8"), {"mbctl": mbctl}
    for block in BLOCK.finditer(text):
        skipped, language, code = block.groups()
        if language == "python":
            # With the page's own line numbers, for the traceback.
            program = compile("\n" * text.count("\n", 0, block.start(3)) + code, page, "exec")
            if not skipped:
                exec(program, namespace)
        elif language == "toml" and (name := re.match(r"# (\S+\.toml)\n", code)):
            Path(name[1]).write_text(code, "utf-8")
        elif language == "sh":
            for line in shell_lines(code):
                name = named_command(line)
                if skipped or name.split()[0] in ("demo", "bench"):
                    COMMANDS[name].make_context(name, shlex.split(line.removeprefix(name)))
                else:
                    status, _, error = command(line)
                    assert status == 0, f"mbctl {line}: {error}"


@pytest.mark.parametrize("spec", sorted(ROOT.glob("controllers/furnace*")), ids=lambda p: p.stem)
def test_each_furnace_spec_controls_the_demos_model(spec, demo, command, monkeypatch):
    from mbctl.estimate.prn import training

    briefly = partial(training.fit_reconstructor, iterations=1)
    monkeypatch.setattr(training, "fit_reconstructor", briefly)
    model = demo.folder / "furnace.mbctl"
    out = command(f"control {model} --env mbctl/Furnace-v0 --spec {spec} --steps 5 --json")[1]
    assert json.loads(out)["statuses"] == {"ok": 5}


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_is_in_a_table_of_pages():
    listed = {
        (index.parent / link).resolve()
        for index in PAGES
        if index.name == "README.md"
        for link in re.findall(r"^\| \[.+?\]\((.+?)\)", prose(index), re.MULTILINE)
    }
    assert {*PAGES[1:], *ROOT.glob("notebooks/*.ipynb")} <= listed


@each_page
def test_the_files_and_options_that_a_page_names_exist(page):
    folders = "mbctl|benchmarks|controllers|docs|envs|tests"
    for path in re.findall(
        rf"[` ]((?:{folders})/[\w/.-]*(?:\.\w+|/))[` \n]", page.read_text("utf-8")
    ):
        assert (ROOT / path).exists(), path
    for line in re.findall(r"`mbctl ([a-z][^`]*)`", prose(page).replace("\n", " ")):
        if line != "bench":
            assert flags_in(line) <= flags_of(COMMANDS[named_command(line)]), line
    assert set(re.findall(r"`mbctl\.(\w+)[`(]", prose(page))) <= {*mbctl.__all__, "json"}


@pytest.mark.parametrize("name", mbctl.__all__)
def test_the_reference_has_each_public_name_as_it_is(name):
    rows = re.findall(rf"^\| `mbctl\.{name}(?:\((.*?)\))?` \|(.*)", API, re.MULTILINE)
    assert rows, f"docs/api.md lacks mbctl.{name}"
    public = getattr(mbctl, name)
    for arguments, _ in rows:
        for key, default in re.findall(r"(\w+)(?:=([^,]*))?", arguments):
            parameter = inspect.signature(public).parameters[key]
            assert not default or parameter.default == eval(default), f"{name}: {key}"


@pytest.mark.parametrize("name", ["Log", "Episode", "Signals", "Model"])
def test_the_reference_names_real_members(name):
    (row,) = re.findall(rf"^\| `mbctl\.{name}` \|(.*)", API, re.MULTILINE)
    kind = getattr(mbctl, name)
    assert set(re.findall(r"`(\w+)[`(]", row)) <= {
        *dir(kind),
        *getattr(kind, "__dataclass_fields__", kind.__annotations__),
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_each_command_with_its_options(name):
    rows = re.findall(rf"^\| `mbctl {name}[ `].*", API, re.MULTILINE)
    assert rows, f"docs/api.md lacks mbctl {name}"
    listed = flags_in(rows[0])
    shared = {"as_json", *(field.name for field in dataclasses.fields(ReadOptions))}
    options = [each for each in COMMANDS[name].params if each.opts[0].startswith("-")]
    assert listed <= flags_of(COMMANDS[name])
    assert not [
        each.opts for each in options if each.name not in shared and not listed & {*each.opts}
    ]
