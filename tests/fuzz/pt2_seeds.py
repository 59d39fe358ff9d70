"""Seeds for pt2_fuzzer.cpp: a program for each op of the tests' tables, a few whole programs, and archives."""

import io
import json
import re
import sys
import warnings
import zipfile
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import test_pt2
import test_pt2_writes
from exported import save
from op_tables import defined_cases
from test_ops_entries import TABLES
from test_ops_gradients import TABLES as GRADIENTS


def export(function, inputs, others=None):
    """The program without its stack traces, and with the table of its weights."""
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        save(file, function, inputs, others)
    members = {name.rpartition("/")[2]: zipfile.ZipFile(file).read(name) for name in zipfile.ZipFile(file).namelist()}
    program = json.loads(
        members["model.json"], object_hook=lambda item: item | {"metadata": {}} if "target" in item else item
    )
    program["graph_module"]["module_call_graph"] = [{"signature": None}]
    tables = [json.loads(members[f"model_{kind}_config.json"])["config"] for kind in ("weights", "constants")]
    return program | {
        "config": {name: entry | {"path_name": "all"} for table in tables for name, entry in table.items()}
    }


def alone(program, node):
    """A program whose inputs are the node's tensors."""
    tensors = program["graph_module"]["graph"]["tensor_values"]
    given, results = (
        [name for name in dict.fromkeys(re.findall(r'"name": "(\w+)"}', json.dumps(part))) if name in tensors]
        for part in (node["inputs"], node["outputs"])
    )
    inputs, outputs = ([{"as_tensor": {"name": name}} for name in names] for names in (given, results))
    values = {name: tensors[name] for name in given + results}
    signature = {
        "input_specs": [{"user_input": {"arg": argument}} for argument in inputs],
        "output_specs": [{"user_output": {"arg": argument}} for argument in outputs],
    }
    graph = {"inputs": inputs, "outputs": outputs, "nodes": [node], "tensor_values": values}
    module = program["graph_module"] | {"graph": graph, "signature": signature}
    return program | {"graph_module": module, "guards_code": [], "config": {}}


def programs():
    seen = set()
    for table in TABLES:
        inputs = table.inputs(table.dtypes[0], 11)
        cases = defined_cases(table, inputs)
        others = table.inputs(table.dtypes[0], 19) if table.symbolic and table.exported else None

        def run(*given, cases=cases):
            return tree_leaves([case(*given) for case in cases])

        # The gradients of torch.func cannot be exported, but their ops can.
        program = export(make_fx(run)(*inputs) if table in GRADIENTS else run, inputs, others)
        for node in program["graph_module"]["graph"]["nodes"]:
            if node["target"] not in seen and "as_name" not in json.dumps(node["inputs"]):
                seen.add(node["target"])
                yield alone(program, node)
    for function in (test_pt2_writes.inside_a_mode, test_pt2.branches, test_pt2.loops, test_pt2.walks):
        yield export(function, (torch.rand(5, 3),), (torch.rand(7, 3),))
    yield export(
        lambda x: x[: x.shape[0] // 2].t()[1].add_(x.shape[0] ** 0.5), (torch.rand(6, 3),), (torch.rand(8, 3),)
    )
    yield export(torch.nn.BatchNorm1d(3), (torch.rand(5, 3),), (torch.rand(7, 3),))


def pt2_seeds():
    for number, program in enumerate(programs()):
        text = json.dumps(program, separators=(",", ":")).encode()
        yield text
        if number < 4:
            file = io.BytesIO()
            with zipfile.ZipFile(file, "w", (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)[number % 2]) as archive:
                for name, content in (("m/archive_format", b"pt2"), ("m/models/model.json", text)):
                    with archive.open(name, "w", force_zip64=number > 1) as member:
                        member.write(content)
            yield file.getvalue()
