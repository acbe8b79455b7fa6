"""The commands in the manual work, and its links lead somewhere."""

import contextlib
import copy
import re
import shlex
import shutil

import pytest
from harness import ROOT
from ranks import MPIRUN
from shell import environment_of, sh

PAGES = [
    path.relative_to(ROOT)
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if path.exists()
]
FIRST = ROOT / "docs/getting-started.md"
BLOCK = re.compile(r"^(?:<!-- (not run|file): (.*) -->\n)?```(\w*)\n((?s:.*?))^```$", re.M)
ON_LOOPBACK = f'mpirun() {{ command {shlex.join(MPIRUN)} "$@"; }}\n'

pytestmark = pytest.mark.skipif(not FIRST.exists(), reason="needs the manual")


def blocks_of(page):
    found = BLOCK.findall((ROOT / page).read_text())
    return [b for b in found if b[0] == "file" or (not b[0] and b[2] in ("sh", "python"))]


def follow(page, folder, names, prefix):
    for mark, file, language, code in blocks_of(page):
        if mark:
            (folder / file).write_text(code)
        elif language == "sh":
            sh(ON_LOOPBACK + code, folder, environment_of(prefix))
        else:
            script = folder / "page.py"
            script.write_text(code)
            with contextlib.chdir(folder):
                exec(compile(code, script, "exec"), names)


@pytest.fixture(scope="module")
def started(installed, tmp_path_factory):
    """The folder and the Python names that the first page leaves."""
    folder, names = tmp_path_factory.mktemp("manual"), {}
    (folder / "docs").symlink_to(ROOT / "docs")
    (folder / "build").symlink_to(installed)
    follow(FIRST, folder, names, installed)
    return folder, names


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p) and ROOT / p != FIRST], ids=str)
def test_commands_work(page, started, installed, tmp_path, monkeypatch):
    monkeypatch.setenv("TCC_DEVICE", "sim")  # The manual's tensors are on the CPU.
    folder, names = started
    shutil.copytree(folder, tmp_path, symlinks=True, dirs_exist_ok=True)
    follow(page, tmp_path, names | {"model": copy.deepcopy(names["model"])}, installed)


def test_first_program_learns(started, installed):
    losses = [
        float(n)
        for n in re.findall(r"loss (.*)", sh("./train", started[0], environment_of(installed)))
    ]
    assert len(losses) == 5
    assert losses == sorted(losses, reverse=True)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", (ROOT / page).read_text())):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        text = target / "README.md" if target.is_dir() else target
        if not target.exists() or (anchor and anchor not in anchors_of(text)):
            broken.append(link)
    assert broken == []
