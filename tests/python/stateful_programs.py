"""Seeded Python programs that read and change state in many ways, for comparing fusee.jit with eager.

A program keeps a few numbers, each at the end of a random chain of holders. Its function reads them, and may write
some. Between calls, the program's driver writes them too. As a script, it takes a range of seeds, such as 0-999.
"""

import contextlib
import io
import os
import random
import re
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import numpy
import torch

import fusee
from fusee._jit import bytecode

CALLS = 10

PRELUDE = """
import array, collections, contextvars, copy, dataclasses, functools, heapq, io, itertools, operator, os, queue
import random, threading, types, weakref, numpy, torch

class Plain:
    def __init__(self, v): self.v = v
    def get(self): return self.v
    def put(self, v): self.v = v
class Slots:
    __slots__ = ("v",)
    def __init__(self, v): self.v = v
class Property(Plain):
    p = property(lambda self: self.v, Plain.put)
    native = property(operator.attrgetter("v"))
class Forwarding:
    def __init__(self, v): self.__dict__["inner"] = {"v": v}
    def __getattr__(self, name): return self.inner[name]
    def __setattr__(self, name, v): self.inner[name] = v
class Intercepting(Plain):
    def __getattribute__(self, name): return super().__getattribute__(name)
class AttrDict(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__
class Sequence(Plain):
    def __getitem__(self, i): return [self.v][i]
    def __iter__(self): yield self.v
    def __call__(self): return self.v
@dataclasses.dataclass
class Record:
    v: object
Pair = collections.namedtuple("Pair", "v w")
KEPT = []

def having(holder, v):
    holder.v = v
    return holder
def closure(v):
    def put(new):
        nonlocal v
        v = new
    return (lambda: v), put
def with_default(v): return lambda a=v, *, b=v: (a, b)
def variable(v):
    made = contextvars.ContextVar("v")
    made.set(v)
    return made
def weak(v):
    KEPT.append(Plain(v))
    return weakref.ref(KEPT[-1])
def proxy(v):
    inner = {"v": v}
    return types.MappingProxyType(inner), inner
def derived(v):
    base = type("Base", (), {"v": v})
    return type("Derived", (base,), {"get": lambda self: super(type(self), self).v})()
def matched(holder):
    match holder:
        case Plain(v=v): return v
def environment(v):
    KEPT.append(f"FUSEE_TEST_STATE_{id(KEPT)}_{len(KEPT)}")
    os.environ[KEPT[-1]] = str(v)
    return KEPT[-1]
def queued(v):
    made = queue.Queue()
    made.put(v)
    return made
def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
def hooked(v):
    layer = torch.nn.Identity()
    return [layer, layer.register_forward_hook(lambda _, __, y: y + v)]
def rehook(pair, v):
    pair[1].remove()
    pair[1] = pair[0].register_forward_hook(lambda _, __, y: y + v)
"""


class Holder(NamedTuple):
    """In the templates, H is the holder and V the value that it is to hold."""

    make: str
    reads: list[str]
    writes: list[str]
    is_watched: bool = True  # Otherwise a function that reads it runs in eager.


GETS = ["H.v", "getattr(H, 'v')", "operator.attrgetter('v')(H)"]
SETS = ["H.v = V", "setattr(H, 'v', V)"]
OWN_GETS = [*GETS, "vars(H)['v']", "H.__dict__.get('v')", "dict(vars(H))['v']"]
OWN_SETS = [*SETS, "vars(H)['v'] = V", "H.__dict__.update(v=V)"]
KEY_GETS = ["H['v']", "H.get('v')", "next(iter(H.values()))", "{**H}['v']", "(lambda v: v)(**H)", "[*H.items()][0][1]"]
KEY_SETS = ["H['v'] = V", "H.update(v=V)", "operator.setitem(H, 'v', V)"]
ITEM_GETS = ["H[-1]", "[*H][-1]", "next(reversed(H))", "list(zip(H))[-1][0]", "[e for e in H][-1]"]
NESTED_GETS = [
    "list(itertools.chain.from_iterable([H]))[-1]",
    "list(itertools.chain.from_iterable(e for e in [H]))[-1]",
]

# These can hold anything.
CONTAINERS = [
    Holder("Plain(V)", [*OWN_GETS, "H.get()", "copy.copy(H).v", "matched(H)"], [*OWN_SETS, "H.put(V)"]),
    Holder("Slots(V)", [*GETS, "copy.copy(H).v", "Slots.v.__get__(H)"], SETS),
    Holder("Property(V)", ["H.p", "H.native"], ["H.p = V"]),
    Holder("Forwarding(V)", ["H.v", "getattr(H, 'v')"], SETS),
    Holder("Intercepting(V)", OWN_GETS, [*OWN_SETS, "object.__setattr__(H, 'v', V)"]),
    Holder("AttrDict(v=V)", ["H.v", "H['v']"], SETS),
    Holder("Sequence(V)", ["H[0]", "list(H)[0]", "H()", "list(map(lambda f: f(), [H]))[0]"], SETS),
    Holder("Record(V)", [*GETS, "dataclasses.replace(H).v"], SETS),
    Holder("types.SimpleNamespace(v=V)", OWN_GETS, OWN_SETS),
    Holder("having(types.ModuleType('m'), V)", OWN_GETS, OWN_SETS),
    Holder("having(threading.local(), V)", [*GETS, "vars(H)['v']"], SETS),
    Holder("having(torch.zeros(1), V)", OWN_GETS, OWN_SETS),
    Holder("having(torch.nn.Module(), [V])", ["H.v[0]"], ["H.v = [V]", "H.v[0] = V"]),
    Holder("having(lambda: 0, V)", OWN_GETS, OWN_SETS),
    Holder("type('C', (), {'v': [V]})", ["H.v[0]", "H().v[0]", "vars(H)['v'][0]"], ["H.v = [V]"]),
    Holder("derived([V])", ["H.v[0]", "H.get()[0]"], ["type(H).__base__.v = [V]"]),
    *(Holder(f"{kind}(v=V)", KEY_GETS, KEY_SETS) for kind in ("dict", "collections.OrderedDict")),
    Holder("collections.defaultdict(list, v=V)", KEY_GETS, KEY_SETS),
    Holder("collections.UserDict(v=V)", KEY_GETS, KEY_SETS),
    Holder("collections.ChainMap({}, {'v': V})", KEY_GETS, ["H.maps[1]['v'] = V"]),
    Holder("proxy(V)", [read.replace("H", "H[0]") for read in KEY_GETS], ["H[1]['v'] = V"]),
    Holder("[V]", [*ITEM_GETS, *NESTED_GETS, "H[-1:][0]", "(H + [])[-1]"], ["H[-1] = V", "H.append(V)", "H[:] = [V]"]),
    Holder("[0] * 2000 + [V]", ITEM_GETS, ["H[-1] = V"]),
    Holder("collections.deque([V], maxlen=3)", [*ITEM_GETS, *NESTED_GETS], ["H.append(V)", "H[-1] = V"]),
    Holder("(V,)", ITEM_GETS, []),
    Holder("Pair(V, 0)", ["H.v", "H[0]"], []),
    Holder("closure(V)", ["H[0]()", "H[0].__closure__[0].cell_contents"], ["H[1](V)"]),
    Holder("with_default(V)", ["H()[0]"], ["H.__defaults__ = (V,)"]),
    Holder("with_default(V)", ["H()[1]"], ["H.__kwdefaults__['b'] = V"]),
    Holder("functools.partial(lambda v: v, v=V)", ["H()"], ["H.keywords['v'] = V"]),
    Holder("Plain(V).get", ["H()", "H.__self__.v"], ["H.__self__.v = V"]),
    Holder("variable(V)", ["H.get()", "H.get(None)"], ["H.set(V)"]),
    Holder("weak(V)", ["H().v"], ["H().v = V"], False),
]
# These hold a small integer.
NUMBERS = [
    Holder(
        "numpy.array([V, 0])",
        ["int(H[0])", "int(H.sum())", "int(numpy.max(H))", "torch.tensor(H)[0]"],
        ["H[0] = V", "H.fill(V)"],
    ),
    Holder("numpy.array([V])", ["torch.from_numpy(H)[0]"], ["H[0] = V"]),
    Holder("bytearray([V])", ["H[0]", "sum(H)"], ["H[0] = V"]),
    Holder("array.array('i', [V])", ["H[0]", "max(H)"], ["H[0] = V"]),
    Holder("{V}", ["sum(H)", "len(H)", "(3 in H)", "min(H | {9})"], ["H.add(V)"]),
    Holder("[V]", ["len(H)", "len(str(H))", "(H == [2])", "heapq.nsmallest(1, H)[0]"], ["heapq.heappush(H, V)"]),
    Holder("[[V]]", ["sum(sum(H, []))", "torch.tensor(H).sum()", 'len(f"""{H}""")'], ["H[0].append(V)"]),
    Holder("torch.tensor([V])", ["H[0]", "H.sum()"], ["H.fill_(V)", "H[0] += V"]),
    Holder("hooked(V)", ["H[0](torch.zeros(()))"], ["rehook(H, V)"]),
    Holder("environment(V)", ["int(os.environ[H])", "int(os.getenv(H))"], ["os.environ[H] = str(V)"]),
    Holder("queued(V)", ["H.qsize()"], ["H.put(V)"], False),
    Holder("io.StringIO('x' * V)", ["len(H.getvalue())"], ["print('x' * V * 2, file=H)"], False),
]
# Each read of these gives another number.
STREAMS = [
    "next(COUNTER)",
    "sum(itertools.islice(COUNTER, 2))",
    "next(GENERATOR)",
    "QUEUE.pop()",
    "random.randrange(9)",
    "OWN_RANDOM.random()",
    "numpy.random.rand()",
    "torch.rand(())",
    "next(map(next, [COUNTER]))",
]
STREAM_SET_UP = """
COUNTER, GENERATOR = itertools.count(), (i * i for i in range(99))
QUEUE, OWN_RANDOM, LOG = [*range(99)], random.Random(1), []
"""
EFFECTS = ["LOG.append(len(LOG))", "LOG.append(x.sum())", "print('called')", "in_thread(lambda: LOG.append(1))"]


def fill(template, holder="", value=""):
    """It replaces only the lone letters, and not those in what it puts in."""
    return re.sub(r"\b[HV]\b", lambda letter: holder if letter[0] == "H" else value, template)


class Chain:
    """A global variable, and the holders that lead from it to a number."""

    def __init__(self, name, chance):
        self.name, self.chance = name, chance
        self.holders = [chance.choice(CONTAINERS) for _ in range(chance.choice([0, 1, 1, 2, 2, 3, 6]))]
        self.holders += [chance.choice(NUMBERS)] if chance.random() < 0.4 else []

    def made(self, depth=0):
        text = str(self.chance.randrange(1, 9))
        for holder in reversed(self.holders[depth:]):
            text = f"({fill(holder.make, value=text)})"
        return text

    def read(self, depth=None):
        text = self.name
        for holder in self.holders[:depth]:
            text = f"({fill(self.chance.choice(holder.reads), text)})"
        return text

    def write(self):
        """It replaces what any one holder holds."""
        depth = self.chance.choice([-1, *(2 * [i for i, holder in enumerate(self.holders) if holder.writes])])
        if depth < 0:
            return f"globals()['{self.name}'] = {self.made()}"
        return fill(self.chance.choice(self.holders[depth].writes), self.read(depth), self.made(depth + 1))


class Program(NamedTuple):
    source: str
    between_calls: list[str]
    observed: str  # An expression for all its state.
    is_pure: bool  # Whether its function only reads state that can be watched, and so must not be handed over.


def generate(seed):
    chance = random.Random(seed)
    chains = [Chain(f"STATE{i}", chance) for i in range(chance.randint(1, 3))]
    body = [f"x = x * 2 + torch.as_tensor({chain.read()}, dtype=torch.float32)" for chain in chains]
    if chance.random() < 0.15:
        body.append(f"x = x + torch.as_tensor({chance.choice(STREAMS)}, dtype=torch.float32)")
    if chance.random() < 0.35:
        effect = chance.choice(EFFECTS) if chance.random() < 0.25 else chance.choice(chains).write()
        condition = chance.choice(["True", "True", "x.sum() > 0", f"{chance.choice(chains).read()} > 4"])
        body.insert(chance.randint(0, len(body)), f"if {condition}: {effect}")
    lines = [*(f"{chain.name} = {chain.made()}" for chain in chains), "def function(x):"]
    source = "\n".join([*lines, *(f"    {line}" for line in body), "    return x"])
    between = [chance.choice(chains).write() if chance.random() < 0.4 else "pass" for _ in range(CALLS)]
    observed = f"[float(each) for each in [{', '.join(chain.read() for chain in chains)}, *LOG, len(QUEUE)]]"
    is_watched = all(holder.is_watched for chain in chains for holder in chain.holders)
    return Program(source, between, observed, is_watched and len(body) == len(chains))


def run(program, wrap):
    """For each call, the result, the state after it, and what it printed."""
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
    inputs, history, names = torch.randn(CALLS, 3), [], {}
    with torch.no_grad(), mock.patch.dict(os.environ):
        exec(PRELUDE + STREAM_SET_UP + program.source, names)
        function = wrap(names["function"])
        for x, statement in zip(inputs, program.between_calls, strict=True):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                result = function(x)
            history.append((result.tolist(), eval(program.observed, names), printed.getvalue()))
            exec(statement, names)
    return history


def compare(seed):
    return compare_program(generate(seed), f"seed {seed}:")


def compare_program(program, title=""):
    """Raises if fusee.jit differs from eager. Returns how many of the calls were replays."""
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.object(bytecode, "follow", wraps=bytecode.follow) as recordings,
    ):
        warnings.simplefilter("always")
        actual = run(program, lambda function: fusee.jit(function, effort="none"))
    messages = [str(each.message) for each in caught if str(each.message).startswith("Fusee cannot replay")]
    story = "\n".join([title, program.source, *program.between_calls, *messages])
    assert actual == run(program, lambda function: function), story
    assert len(messages) <= (0 if program.is_pure else 1) and "cannot be followed" not in story, story
    return 0 if messages else CALLS - recordings.call_count


if __name__ == "__main__":
    first, last = map(int, sys.argv[1].split("-"))
    replays = [compare(seed) for seed in range(first, last + 1)]
    print(f"{len(replays)} programs agree with eager; {sum(map(bool, replays))} were replayed, {sum(replays)} times")
