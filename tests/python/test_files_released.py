"""What earlier releases stored still opens, whole. Each file in tests/released was written by one of them."""

import json
import shutil
import sqlite3
from pathlib import Path

import numpy
import pytest

import fusee as package
from backend_checks import fusee
from onnx_models import normal

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("version", [1, 2])
def test_a_compiled_file_of_each_version_runs(version):
    """Each is version_1.fir, compiled for avx2, baseline and neon with w = arange(12) / 12."""
    x, w = normal(5, 4), numpy.arange(12, dtype="float32").reshape(4, 3) / 12
    y, z = package.load(RELEASED / f"version_{version}.fusee", check_weights=True)(x, [4, 0])
    numpy.testing.assert_allclose(y, numpy.tanh(x @ w), atol=1e-6)
    numpy.testing.assert_array_equal(z, y[[4, 0]])


def test_a_compiled_file_with_sections_runs_in_a_session():
    """It is version_3.fir, compiled for avx2, baseline and neon."""
    session = package.load(RELEASED / "version_3.fusee").session()
    assert [session(x)[0].tolist() for x in ([[1, 2]], [[3, 4], [5, 6]])] == [[[1, 2]], [[9, 12]]]


def test_a_dump_with_packed_weights_gives_the_results_of_its_source():
    """It is layers.fir after pack_weights, with panels, pairs, and a filter for Winograd's method without its taps."""
    floats = [normal(*shape) for shape in ((1, 14, 14, 32), (3, 3, 32, 32), (1, 1, 16, 40), (40, 19))]
    pairs = [numpy.random.default_rng(0).integers(-(2**31), 2**31, shape, "int32") for shape in ((3, 8), (8, 20))]
    y, z = package.load(RELEASED / "layers_packed.fir", effort="none", verify=True)(*floats, *pairs)
    expected = package.load(RELEASED / "layers.fir", effort="none")(*floats, *pairs)
    numpy.testing.assert_allclose(y, expected[0], atol=1e-5 * abs(expected[0]).max())
    numpy.testing.assert_array_equal(z, expected[1])


def rows_of(store):
    with sqlite3.connect(f"file:{store}?immutable=1", uri=True) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return {table: set(database.execute(f"SELECT * FROM {table}")) for table in tables}


def test_a_tuning_store_keeps_all_its_results(tmp_path):
    store = shutil.copy(RELEASED / "tuning.db", tmp_path)
    stored = rows_of(store)
    assert all(stored.values())
    assert not fusee("run", RELEASED / "version_1.fir", "--cache-dir", tmp_path).stderr
    assert "09986ac0bcb4-llvm19.1.7" in fusee("cache", "info", "--cache-dir", tmp_path).stdout
    assert all(stored[table] <= rows for table, rows in rows_of(store).items())


def test_a_file_of_benchmark_results_gives_the_same_report():
    results = RELEASED / "results.jsonl"
    assert [json.loads(line)["version"] for line in results.read_text().splitlines()] == [1, 1]
    report = fusee("bench", "report", results, "--format", "csv").stdout
    assert report.splitlines()[1].split(",")[1:] == ["1.0", "0.07474756", "0.96131989", "0.09882149"]
