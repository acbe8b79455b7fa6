"""--report=FILE.html, and the keys of the report that it rests on."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
import torch
from harness import leaf
from torch import nn
from training import report_of

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp </title><script>alert(2)</script>"


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({name: nn.Linear(64, 64) for name in (HOSTILE, "b", "c", "d")})

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x).sin() * 2
        return x.square().mean()


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def model(export):
    return export(Deep(), {"x": leaf(512, 64)})


@pytest.fixture
def page(model):
    path = model.path.with_suffix(".html")
    model.tcc(model.path, "--mode=grad", "--arch=sm_80", f"--report={path}")
    return path


def assert_whole_and_inert(markup, steps):
    page = Page(markup)
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.tags.count("rect") == 1 + steps
    for expected in (HOSTILE, "Launches by cost", "test_report_page.py:", "it fuses into backward"):
        assert expected in page.text
    assert "Nothing." not in page.text


def test_names_stay_text(model, page):
    assert_whole_and_inert(page.read_text(), len(report_of(model, mode="grad")["steps"]))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser(model, page, tmp_path):
    quiet = ["--headless", "--no-sandbox", "--disable-background-networking", "--no-first-run"]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *quiet, *offline, "--dump-dom", page.as_uri()]
    shown = subprocess.check_output(command, text=True, timeout=120)
    assert_whole_and_inert(shown, len(report_of(model, mode="grad")["steps"]))


def test_live_bytes_rise_in_forward_and_stay_within_the_plan(model):
    report = report_of(model, mode="grad")
    live = {
        entry: [s["live_bytes"] for s in report["steps"] if s["entry"] == entry]
        for entry in ("forward", "backward")
    }
    saved = sum(value["bytes"] for value in report["saved"])
    assert live["forward"][0] == torch.empty(512, 64).nbytes
    assert live["forward"][-1] >= saved > live["backward"][-1]
    assert max(live["backward"]) <= report["memory"]["saved"] + report["memory"]["workspace"]


def test_what_a_budget_recomputes_is_told_apart(model):
    def costly(*flags):
        lines = report_of(model, flags)["recomputed"]
        return [line["ops"] for line in lines if "memory budget" in line["reason"]]

    assert costly() == []
    assert any("matmul" in ops for ops in costly("--memory-budget=min"))


def test_the_headline_counts_library_calls_and_copies(model, page):
    report = report_of(model, mode="grad")
    assert report["library_bytes"] > report["kernel_bytes"] > 0
    moved = report["kernel_bytes"] + report["library_bytes"] + report["copy_bytes"]
    shown = re.search(r"0\s*copies\s*([\d.]+) MiB\s*moved in all", Page(page.read_text()).text)
    assert float(shown[1]) * 2**20 == pytest.approx(moved, rel=0.02)


@pytest.mark.parametrize("function", [lambda x: x.erf() * x, lambda x: x.softmax(1).sin()])
def test_instructions_are_near_the_simulators_count(export, function):
    model = export(function, {"x": torch.randn(64, 512)})
    [step] = report_of(model, mode="infer")["steps"]
    assert 0.6 < step["instructions"] / model.counters()["instructions"] < 1.6
