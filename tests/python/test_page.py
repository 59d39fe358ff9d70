"""The report page, from the command and from Python."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import fusee as package
from backend_checks import fusee

HOSTILE = "</script><img src=x onerror=alert(1)>"

MODEL = f"""
import torch

def build():
    model = torch.nn.Sequential()
    model.add_module({HOSTILE!r}, torch.nn.Linear(16, 16))
    return lambda x: model(model(x)).cummax(0)[0], torch.randn(4, 16)
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_page_of_a_python_model_is_whole_and_offline():
    Path("m.py").write_text(MODEL)
    assert fusee("report", "m.py:build", "-o", "out.html").stdout.endswith("wrote    out.html\n")
    page = Page("out.html")
    assert page.tags.count("script") == 1
    assert "img" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert {"circle", "rect"} <= set(page.tags)
    html = Path("out.html").read_text()
    assert re.findall('<section id="(\\w+)"', html)[:2] == ["losses", "calls"]
    assert html.partition("</section>")[0].count("<tr>") == 4
    assert html.count('<text class="point"') == page.tags.count("circle")
    for part in (HOSTILE, "bytecode_tracing", "aten.cummax", "define void", "float32[4, 16]", "epilogue"):
        assert part in page.text


def test_a_report_saves_its_own_compile():
    torch.compile(lambda x: x.sin().sum(), backend="fusee")(torch.ones(64))
    torch.compile(lambda x: x.cos() + 1, backend="fusee")(torch.ones(64))
    package.reports()[-1].save("last.html", all_configs=True)
    text = Page("last.html").text
    assert re.findall("^(?:bytecode_tracing|fusee|first run)$", text, re.M) == [
        "bytecode_tracing",
        "fusee",
        "first run",
    ]
    assert "aten.cos" in text
    assert "aten.sin" not in text


def test_the_page_cannot_replace_its_model():
    Path("g.fir").write_text("fir 1\nx = parameter f32[4]\noutput x\n")
    assert "would be overwritten" in fusee("report", "g.fir", "-o", "g.fir", code=2).stderr
    assert "cannot write" in fusee("report", "g.fir", "-o", "none/out.html", code=2).stderr
    fusee("report", "g.fir", "-o", "out.html")
    assert "parse" in Page("out.html").text
