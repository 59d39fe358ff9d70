"""The process that hosts Fusee: forks, Ctrl-C, its memory and its CPUs."""

import os
import signal

import numpy
import pytest
import torch

import fusee
from backend_checks import fused, run_python
from onnx_models import save

SQUARE = "g (float[n, n] x) => (float[n, n] y) { p = MatMul(x, x)  y = Relu(p) }"

# Forks again and again while other threads repeat `work`. Each child must get through `work` too, or its alarm ends it.
FORKS = """
        import itertools, os, signal, threading, time, traceback

        def fork_during(work, threads, forks):
            numbers, done, failures = itertools.count(1), threading.Event(), []
            threading.excepthook = failures.append

            def repeat():
                while not done.is_set():
                    work(next(numbers))

            workers = [threading.Thread(target=repeat) for _ in range(threads)]
            for worker in workers:
                worker.start()
            for fork in range(forks):
                time.sleep(0.03)
                if os.fork() == 0:
                    signal.alarm(100)
                    try:
                        work(0)
                    except BaseException:
                        traceback.print_exc()
                        os._exit(1)
                    os._exit(0)
                if status := os.wait()[1]:
                    failures.append(status)
                    break
            done.set()
            for worker in workers:
                worker.join()
            print(failures)
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("square.onnx", SQUARE)


def test_a_child_may_import_fusee_after_its_parent_ran_openmp():
    program = """
        import os, signal, numpy, torch
        torch.set_num_threads(2)
        torch.ones(1 << 22).exp()
        if os.fork() == 0:
            signal.alarm(100)
            import fusee
            model = fusee.load("square.onnx", effort="none", threads=2)
            print(model(numpy.ones((256, 256), "float32"))[0].min(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(program) == "256.0\n0\n"


def test_a_fork_while_another_thread_imports_what_load_needs():
    program = """
        import fusee
        fork_during(lambda number: fusee.load("square.onnx"), threads=1, forks=1)
    """
    assert run_python(FORKS + program) == "[]\n"


def test_a_fork_while_other_threads_load_compile_tune_and_run():
    program = """
        import numpy, fusee
        shared, x = fusee.load("square.onnx", tune_seconds=1, threads=2), numpy.ones((200, 200), "float32")

        def work(number):
            own = fusee.load("square.onnx", tune_seconds=0.05, cache_dir=f"cache{number % 2}", cache_megabytes=0)
            assert (shared(x)[0] == 200).all() and (own(x[:60 + number, :60 + number])[0] == 60 + number).all()

        fork_during(work, threads=3, forks=8)
    """
    assert run_python(FORKS + program) == "[]\n"


@pytest.mark.parametrize("wrap", ["torch.compile(f, backend='fusee', dynamic=False)", "fusee.jit(f)"])
def test_a_fork_while_another_thread_traces(wrap):
    program = f"""
        import torch, fusee
        torch.set_num_threads(1)  # PyTorch's own pool does not survive a fork.
        os.environ["FUSEE_EFFORT"] = "none"
        torch.compile(abs, backend="fusee")  # No child can finish an import that PyTorch began on another thread.

        def work(number):
            f, x = eval(f"lambda x: x.add_({{number}}).view(2, 2).mul_(2).sum()"), torch.zeros(4)
            compiled = {wrap}
            assert [compiled(x.clone()) for _ in range(2)] == [8 * number] * 2

        fork_during(work, threads=1, forks=3)
    """
    assert run_python(FORKS + program) == "[]\n"


@pytest.fixture
def ctrl_c_soon():
    """The timer counts CPU time, so its signal arrives while the loop runs."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("length", [1, 200_000])
def test_ctrl_c_stops_the_loop_of_a_model_file(length, ctrl_c_soon):
    text = f"""g (float[{length}] x, bool yes) => (float[{length}] y) {{
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[{length}] s) => (bool more, float[{length}] t) {{
            t = Mul(s, s)  most = ReduceMax <keepdims = 0> (t)  more = Greater(most, limit) }}> }}"""
    model = fusee.load(save("loop.onnx", text, limit=numpy.float32(0.1)), effort="none", threads=2)
    halves = numpy.full(length, 0.5, "float32")
    model(halves, True)
    ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        model(2 * halves, True)
    assert (model(halves, True)[0] == 0.0625).all()


def test_an_endless_loop_that_decides_an_axis_is_refused():
    text = """g (float x) => (float[?] y) {
        n = Loop("", yes, x) <body = b (int64 i, bool c, float s) => (bool more, float t) {
            t = Neg(s)  more = Cast <to = 9> (t) }>
        length = Cast <to = 7> (n)  axes = Unsqueeze(length, first)  y = Unsqueeze(x, axes) }"""
    model = fusee.load(save("loop.onnx", text, yes=numpy.array(True), first=numpy.int64([0])))
    with pytest.raises(RuntimeError, match="not ended after 1000000 trips"):
        model(1.0)
    assert model(0.0)[0].shape == (1,)


def test_ctrl_c_stops_a_while_loop(ctrl_c_soon):
    compiled = fused(lambda x: torch.while_loop(lambda s: s.max() > 0.1, lambda s: (s * s,), (x,))[0], effort="none")
    halves, ones = torch.full((200_000,), 0.5), torch.ones(200_000)
    compiled(halves)
    ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        compiled(ones)
    assert (compiled(halves) == 0.0625).all()


def test_the_scratch_memory_of_a_large_call_is_given_back():
    text = "g (float[n, 64] x) => (float[n, 64] y) { t = MatMul(x, w)  y = MatMul(t, w) }"
    save("two.onnx", text, w=numpy.ones((64, 64), "float32"))
    program = """
        import mmap, numpy, fusee
        other, model = (fusee.load("two.onnx", effort="none") for _ in range(2))
        small, large = numpy.ones((1, 64), "float32"), numpy.ones((400_000, 64), "float32")

        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE >> 20

        other(small), model(small)
        before = megabytes()
        model(large)
        print(megabytes() > before + 50)
        for _ in range(100):
            model(small)
        print(megabytes() > before + 50)
        model(large)
        del model
        print(megabytes() > before + 50)
    """
    assert run_python(program).split() == ["True", "False", "False"]


def test_openmp_binding_does_not_confine_a_model_to_one_cpu():
    program = """
        import os, numpy, torch, fusee
        x = numpy.ones((512, 512), "float32")
        if os.fork() == 0:
            fusee.load("square.onnx", effort="none")(x)
            tasks = list(map(int, os.listdir("/proc/self/task")))
            print(len(tasks), len(set().union(*map(os.sched_getaffinity, tasks))), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(program, env={**os.environ, "OMP_PROC_BIND": "close"}) == run_python(program)
