"""Archives from torch.export.save: their weights, assertions, control flow and refusals."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import fusee as package
from backend_checks import fusee, run_python
from exported import Function, call, check, save

pytestmark = pytest.mark.usefixtures("export_folder")


def rewrite(change, source="m.pt2", compression=zipfile.ZIP_STORED):
    """`change(name, content)` returns a member's new content, or None to drop it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("changed.pt2", "w", compression) as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return "changed.pt2"


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 4)
        self.head = nn.Linear(4, 9)
        self.head.weight = self.embedding.weight
        self.register_buffer("unsaved", torch.randn(4), persistent=False)
        self.part = torch.arange(30.0).view(5, 6).t()[1:5, 1::2]
        self.nothing = torch.zeros(0)

    def forward(self, ids, scale=2, absent=None):
        x = (
            self.embedding(ids) * scale
            + self.unsaved
            + self.part.sum(1)
            + self.nothing.sum()
            + torch.tensor([1, 2, 3, 4])
        )
        return {"logits": self.head(x), "rest": (x, None, 3, ids.shape[0] + 1, x.sum().item())}


def test_weights_inputs_and_outputs_are_found_without_torch():
    module, ids = Weights(), torch.tensor([1, 8, 3])
    shapes = {"ids": {0: Dim("n", max=50)}, "scale": None, "absent": None}
    torch.export.save(torch.export.export(module, (ids,), {"scale": 3, "absent": None}, dynamic_shapes=shapes), "m.pt2")
    model = package.load("m.pt2")
    assert model.inputs == (("ids", "int64", ("ids_0",)),)
    assert model.outputs == ("logits", "rest_0", "rest_2", "rest_3", "rest_4")
    expected = [y for y in tree_leaves(module(ids[:1], 3)) if y is not None]
    for actual, wanted in zip(model(ids=ids[:1].numpy()), expected, strict=True):
        numpy.testing.assert_allclose(actual, wanted, rtol=1e-5)
    with pytest.raises(RuntimeError, match="ids_0 = 51: the model was exported for ids_0 <= 50"):
        model([0] * 51)
    run_python("import sys, fusee; fusee.load('m.pt2')([1]); assert 'torch' not in sys.modules")


def test_every_command_takes_an_archive():
    module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 3))
    save("m.pt2", module, (torch.randn(4, 8),), (torch.randn(5, 8),))
    x = torch.randn(1, 8)
    numpy.save("x.npy", x.numpy())
    fusee("compile", "m.pt2", "-o", "m.fusee")
    for file in ("m.pt2", "m.fusee", rewrite(lambda _, content: content, compression=zipfile.ZIP_DEFLATED)):
        fusee("run", file, "--input", "input=x.npy", "--output", "out")
        numpy.testing.assert_allclose(numpy.load("out/output.npy"), module(x), atol=1e-6)
    assert "aten.gelu" in fusee("kernels", "m.pt2").stdout
    assert "aten.linear" in fusee("fusions", "m.pt2").stdout
    fusee("report", "m.pt2", "-o", "m.html")
    assert "aten.linear" in Path("m.html").read_text()


def positive(x):
    torch._assert_async((x > 0).all(), "x must be positive")
    return x * 2


def at_the_top(x):
    y = positive(x)
    torch._assert_async((x < 9).all(), "x must be small")
    return y


def in_a_branch(x):
    return torch.cond(x[0, 0] > 0, at_the_top, torch.neg, (x,))


def in_a_loop(x):
    return map_rows(at_the_top, x)


def in_an_unused_loop(x):
    while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, at_the_top(y) / 2), (torch.tensor(0), x.clone()))
    return x + 1


@pytest.mark.parametrize("function", [at_the_top, in_a_branch, in_a_loop, in_an_unused_loop])
def test_an_assertion_on_values_raises_its_message_from_one_compile(function):
    model = check(function, torch.rand(4, 3) + 1, torch.rand(5, 3) + 1)
    fusee("compile", "m.pt2", "-o", "m.fusee")
    for loaded in (model, package.load("m.fusee")):
        for value, message, other in ((-1, "positive", "small"), (10, "small", "positive")):
            with pytest.raises(RuntimeError, match=f"aten._assert_async.*: x must be {message}$") as raised:
                call(loaded, torch.tensor([[1.0, 1, 1], [1, value, 1]]))
            assert other not in str(raised.value)
        call(loaded, torch.ones(2, 3))
    if function is in_a_branch:
        assert call(model, -torch.ones(2, 3))[0].equal(torch.ones(2, 3))


def checks_an_item(x):
    torch._check(x.sum().item() <= 5)
    return x + 1


def constrains_an_item(x):
    torch.sym_constrain_range(x.sum().item(), max=5)
    return x + 1


@pytest.mark.parametrize("function", [checks_an_item, constrains_an_item])
def test_an_assertion_on_an_item_needs_no_compile_for_each_value(function):
    model = check(function, torch.tensor([1, 2]), torch.tensor([2, 3]))
    with pytest.raises(RuntimeError, match="<= 5"):
        call(model, torch.tensor([3, 3]))


def test_an_integer_input_stays_in_its_range():
    shapes = (({}, Dim.DYNAMIC(min=3, max=6)),)
    torch.export.save(torch.export.export(Function(torch.add), (torch.ones(2), 4), dynamic_shapes=shapes), "m.pt2")
    model = package.load("m.pt2")
    assert model([1, 2], 6)[0].tolist() == [7, 8]
    for n, bound in ((2, ">= 3"), (7, "<= 6")):
        with pytest.raises(RuntimeError, match=f"exported for inputs_1 {bound}"):
            model([1, 2], n)


def test_an_assertion_that_cannot_be_checked_is_refused():
    with pytest.raises(RuntimeError, match="it has assertions on values, but no result with any elements"):
        package.load(save("m.pt2", lambda x: positive(x)[:0], (torch.ones(2),)))


@pytest.mark.parametrize(
    "function",
    [lambda x: x.logcumsumexp(1), lambda x: F.conv1d(x, torch.ones(x.shape[1], 1, 3), groups=x.shape[1])],
    ids=["logcumsumexp", "groups"],
)
def test_an_op_that_needs_a_size_as_a_number_compiles_for_each(function):
    check(function, torch.randn(2, 3, 8), torch.randn(2, 4, 8), compiles=2)


def test_random_exports_give_the_results_of_eager():
    script = Path(__file__).with_name("random_exports.py")
    result = subprocess.run([sys.executable, script, "0-19"], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(result.stdout.split(" right")[0].split()[-1]) >= 50


def test_an_archive_with_the_fields_of_one_over_four_gigabytes(monkeypatch):
    module, x = nn.Linear(8, 8), torch.randn(8)
    save("m.pt2", module, (x,))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        model = package.load(rewrite(lambda _, content: content, compression=compression))
        torch.testing.assert_close(call(model, x), [module(x)])


def test_autocast():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = F.linear(x, w).relu()
            with torch.autocast("cpu", enabled=False):
                z = x @ w
            return y, z, y @ w

    check(function, (torch.randint(-9, 9, (3, 4)) + 2.0**-12, torch.randint(-3, 3, (4, 4)).float()))


def test_random_ops_follow_the_seed_and_differ_between_calls():
    file = save(
        "m.pt2", lambda x: (torch.randn_like(x), torch.nn.functional.dropout(x, 0.25)), (x := torch.ones(4000),)
    )
    model = package.load(file, seed=3)
    (noise, kept), (later, _) = call(model, x), call(model, x)
    assert abs(noise.std() - 1) < 0.1
    assert abs((kept == 0).float().mean() - 0.25) < 0.05
    assert not torch.equal(noise, later)
    assert torch.equal(noise, call(package.load(file, seed=3), x)[0])


def branches(x):
    return torch.cond(x.sum() > 0, lambda y: (y.sin(), y.sum(0)), lambda y: (y.cos(), y.amax(0)), (x,))


def loops(x):
    return while_loop(lambda _, y: y.abs().sum() < 500, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), x.clone()))


def walks(x):
    carried = scan(lambda total, row: (total / 2 + row, total * row), torch.zeros(3), x)
    return carried, map_rows(lambda row, other: row * other, x, x[0].clone())


@pytest.mark.parametrize("function", [branches, loops, walks])
def test_control_flow_compiles_once(function):
    check(function, torch.rand(5, 3), -torch.rand(7, 3), torch.rand(1, 3) / 9)


def test_all_that_is_missing_is_listed_at_once():
    save("m.pt2", lambda x: (torch.fft.fft(x).real, x.nextafter(x + 1), x.frexp()[0]), (torch.ones(4),))
    message = fusee("run", "m.pt2", code=2).stderr
    for part in ("aten.nextafter.default", "aten.fft_fft.default", "aten.frexp", "complex", "run_decompositions()"):
        assert part in message
    save("m.pt2", nn.AlphaDropout(), (torch.ones(4),))
    assert "call eval() on the model first" in fusee("run", "m.pt2", code=2).stderr


def pickled(name, content):
    return content.replace(b'"use_pickle": false', b'"use_pickle": true') if "weights_config" in name else content


def newer(name, content):
    return json.dumps(json.loads(content) | {"schema_version": {"major": 9}}) if "model.json" in name else content


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pickled, "the weight 'weight' is pickled"),
        (newer, "version 9 of PyTorch's schema"),
        (
            lambda name, content: None if name.endswith("weight_0") else content,
            "the archive lacks data/weights/weight_0",
        ),
        (lambda name, content: content[:-4] if name.endswith("weight_0") else content, "needs 256 bytes"),
        (lambda name, content: content[:-9] if name.endswith("model.json") else content, "corrupt: in its JSON"),
        (lambda name, content: None if name.endswith("format") else content, "not one from torch.export.save"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(change, cause):
    save("m.pt2", nn.Linear(8, 8), (torch.ones(8),))
    assert cause in fusee("run", rewrite(change), code=2).stderr


def test_a_damaged_file_or_a_pickle_is_refused():
    module = nn.Linear(8, 8)
    content = Path(save("m.pt2", module, (torch.ones(8),))).read_bytes()
    weight = module.weight.detach().numpy().tobytes()
    torch.save(module, "module.pt")
    for bad, cause in (
        (content[: len(content) // 2], "cut short"),
        (content.replace(weight, weight[::-1]), "weight_0 does not match its checksum"),
        (Path("module.pt").read_bytes(), "a pickle from torch.save"),
    ):
        Path("bad.pt2").write_bytes(bad)
        assert cause in fusee("run", "bad.pt2", code=2).stderr
    fusee("run", rewrite(lambda name, content: b"no pickle" if "sample_inputs" in name else content))
