"""Checks of the CUDA back end against eager PyTorch, for the tests and for tests/gpu/check.py. They need only torch.

Each takes the tensors' device: "cuda", or "cpu" on the emulated GPU.
"""

import copy
import threading

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusee


def compiled(function, **keywords):
    return torch.compile(function, backend="fusee", options={"fallback": "error"}, **keywords)


def assert_near(actual, expected, tolerance=1e-4):
    """Relative to the largest expected value."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * float(expected.detach().abs().max()) + 1e-6)


MEMORY_BOUND = {
    "layer_norm": lambda x, weight: functional.layer_norm(x, weight.shape, weight),
    "rms_norm": lambda x, weight: rms_norm(x, weight),
    "softmax": lambda x, _: x.softmax(-1),
    "transpose": lambda x, _: x.t().contiguous(),
    "gated_activation": lambda x, _: functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
}


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


class Layer(nn.Module):
    """Of BERT, or with `llama`, of that."""

    def __init__(self, width, heads, llama):
        super().__init__()
        self.heads, self.llama = heads, llama
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=not llama), nn.Linear(width, width, bias=not llama)
        self.up, self.down = nn.Linear(width, (8 if llama else 4) * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width, bias=not llama) for _ in range(2))

    def attend(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.llama:
            half = q.shape[-1] // 2
            angles = torch.arange(x.shape[1], device=x.device)[:, None] * 1e-4 ** (
                torch.arange(half, device=x.device) / half
            )
            cos, sin = (each.repeat(1, 2).to(q.dtype) for each in (angles.cos(), angles.sin()))
            q, k = (y * cos + torch.cat([-y[..., half:], y[..., :half]], -1) * sin for y in (q, k))
        return self.out(
            functional.scaled_dot_product_attention(q, k, v, is_causal=self.llama).transpose(1, 2).flatten(2)
        )

    def forward(self, x):
        if not self.llama:
            x = self.norms[0](x + self.attend(x))
            return self.norms[1](x + self.down(functional.gelu(self.up(x))))
        x = x + self.attend(rms_norm(x, self.norms[0].weight))
        gate, up = self.up(rms_norm(x, self.norms[1].weight)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


def transformer(width, heads, layers, *, llama=False, words=99):
    return nn.Sequential(nn.Embedding(words, width), *(Layer(width, heads, llama) for _ in range(layers)))


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def residual_network(width, stages):
    def convolution(inputs, outputs, size, stride):
        return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)

    layers = [*convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for _ in range(stages):
        layers.append(Residual(*convolution(width, width, 3, 1), nn.ReLU(), *convolution(width, width, 3, 1)))
        layers += convolution(width, width := 2 * width, 1, 2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def assert_trains_like_eager(model, make_input, tolerance=1e-4):
    reference, ours = copy.deepcopy(model), compiled(model)
    for _ in range(3):
        x = make_input()
        actual, expected = ours(x), reference(x)
        assert_near(actual, expected, tolerance)
        gradient = torch.randn_like(expected)
        torch.autograd.backward([actual, expected], [gradient, gradient])
    gradients = (torch.cat([p.grad.flatten() for p in each.parameters()]) for each in (model, reference))
    assert_near(*gradients, tolerance)
    for buffers in zip(model.buffers(), reference.buffers(), strict=True):
        assert_near(*buffers, tolerance)


def bert(device):
    assert_trains_like_eager(transformer(48, 3, 1).to(device), lambda: torch.randint(99, (2, 20), device=device))


def llama(device):
    assert_trains_like_eager(
        transformer(32, 2, 1, llama=True).to(device), lambda: torch.randint(99, (2, 11), device=device)
    )


def resnet(device):
    assert_trains_like_eager(residual_network(8, 1).to(device), lambda: torch.randn(3, 3, 20, 20, device=device))


def layers_with_ops_of_their_own_on_cuda(device):
    model = nn.Sequential(nn.Linear(8, 12), nn.BatchNorm1d(12), nn.RMSNorm(12), nn.LogSigmoid()).to(device).eval()
    model[1].running_var.uniform_(1, 2)
    assert_trains_like_eager(model, lambda: torch.randn(5, 8, device=device))
    x = torch.randn(4, 50, dtype=torch.float16, device=device)
    assert_near(compiled(lambda x: x.softmax(-1, dtype=torch.float32))(x), x.float().softmax(-1))


def a_cache_is_updated_in_place_before_pytorchs_kernels(device):
    def step(cache, other, position, row, weight):
        for each in (cache, other):
            each.index_copy_(0, position, row)
        return (cache @ weight).relu(), other + 0, cache.sum()

    ours, weight = compiled(step), torch.randn(256, 4096, device=device)
    caches = [torch.zeros(300, 256, device=device) for _ in range(4)]
    for position in range(3):
        inputs = torch.tensor([position], device=device), torch.randn(1, 256, device=device), weight
        torch.testing.assert_close(ours(*caches[:2], *inputs), step(*caches[2:], *inputs), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(caches[:2], caches[2:])
    assert fusee.reports()[-1].library_ops == {"aten.mm.default": 1}
    assert not fusee.reports()[-1].copies


def autocast(device):
    with torch.autocast(device, torch.bfloat16, cache_enabled=False):
        model = nn.Sequential(nn.Linear(40, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 24)).to(device)
        assert_trains_like_eager(model, lambda: torch.randn(30, 40, device=device), 3e-2)


def half_products(device):
    def function(x, weight, bias):
        return functional.linear(x, weight, bias).relu(), x[:1] @ weight.t(), weight.t() @ weight

    for dtype in (torch.float16, torch.bfloat16):
        inputs = [torch.randn(shape, dtype=dtype, device=device) for shape in ((70, 96), (136, 96), (136,))]
        for actual, expected in zip(compiled(function)(*inputs), function(*(x.float() for x in inputs)), strict=True):
            assert_near(actual.float(), expected, torch.finfo(dtype).eps)


def half_convolutions(device):
    for channels_last, (channels, size, stride) in zip(
        (False, True, False), ((16, 3, 1), (24, 3, 2), (3, 5, 2)), strict=True
    ):
        layers = nn.Conv2d(channels, 40, size, stride, 1), nn.BatchNorm2d(40), nn.ReLU(), nn.Conv2d(40, 24, 3, 1, 1)
        model = nn.Sequential(*layers).to(device, torch.float16).eval().requires_grad_(False)
        x = torch.randn(2, channels, 11, 13, dtype=torch.float16, device=device)
        if channels_last:
            model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
        assert_near(compiled(model)(x).float(), model.float()(x.float()), 2e-3)


def large_convolutions_among_views(device):
    """They run in PyTorch, on channels-last tensors, which nothing else may notice."""

    def function(x, first, second):
        y = functional.conv2d(x, first, padding=1).relu()
        z = functional.max_pool2d(functional.conv2d(y, second, padding=1) + y, 2)
        return z, y.view(len(y), -1)[:, :9], y

    weights = [torch.randn(256, 256, 3, 3, device=device) / 48 for _ in range(2)]
    ours = compiled(function)
    for batch, trains in ((2, False), (3, False), (2, True)):
        x = torch.randn(batch, 256, 16, 16, device=device, requires_grad=trains)
        results = ours(x, *weights), function(x, *weights)
        for actual, expected in zip(*results, strict=True):
            assert_near(actual, expected)
            assert actual.stride() == expected.stride()
        report = fusee.reports()[-1]
        assert trains or (report.library_ops, report.copies) == ({"aten.convolution.default": 2}, {})
        assert results[0][1].data_ptr() == results[0][2].data_ptr()
    actual, expected = (torch.autograd.grad(each[2].square().sum(), x)[0] for each in results)
    assert_near(actual, expected)


def one_pixel_between_large_convolutions(device):
    """Its strides would decide the layout of the second result."""
    model = nn.Sequential(nn.Conv2d(128, 512, 8), nn.ConvTranspose2d(512, 128, 8)).to(device).requires_grad_(False)
    x = torch.randn(72, 128, 8, 8, device=device)
    actual, expected = compiled(model)(x), model(x)
    assert_near(actual, expected)
    assert actual.stride() == expected.stride()


def a_large_network_trains_with_channels_last(device):
    """Every convolution runs in PyTorch, and so does the pool."""
    layers = [
        nn.Conv2d(128, 256, 3, padding=1),
        nn.BatchNorm2d(256),
        nn.Tanh(),
        nn.MaxPool2d(2, 1),
        nn.Conv2d(256, 256, 3),
    ]
    assert_trains_like_eager(
        nn.Sequential(*layers).to(device), lambda: torch.randn(1, 128, 32, 32, device=device), 2e-3
    )
    copies = [what for report in list(fusee.reports())[-2:] for what in report.copies]
    assert all("to give it its new values" in what for what in copies)  # The running statistics.


def large_products_of_unaligned_rows(device):
    model = nn.Linear(1021, 2043).to(device, torch.bfloat16)
    assert_trains_like_eager(model, lambda: torch.randn(300, 1021, device=device).bfloat16().requires_grad_(), 1e-2)
    assert fusee.reports()[-1].library_ops == {"aten.mm.default": 2}
    assert model.weight.grad.is_contiguous()

    def of_chosen_rows(x, is_chosen):
        return model(x[is_chosen])

    x, is_chosen = torch.randn(30, 1021, device=device).bfloat16(), torch.rand(30, device=device) < 0.7
    with torch.no_grad():
        assert_near(compiled(of_chosen_rows, fullgraph=True)(x, is_chosen), of_chosen_rows(x, is_chosen), 1e-2)


def moving_data(device):
    def function(x, index):
        padded = functional.pad(torch.cat([x, x.flip(0)]), (1, 2))
        return padded, x[index], x.index_add(0, index, x), x.cumsum(1), x.sort(stable=True).indices

    inputs = torch.randn(33, 50, device=device), torch.randint(33, (33,), device=device)
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs))


def changing_shapes_and_alignment(device):
    function = MEMORY_BOUND["layer_norm"]
    ours = compiled(function, dynamic=True)
    for rows, columns, offset in [(4, 64, 0), (9, 77, 0), (3, 64, 1), (2, 20000, 0), (4, 64, 0)]:
        x = torch.randn(offset + rows * columns, device=device)[offset:].view(rows, columns).detach()
        weight = torch.randn(columns, device=device)
        assert_near(ours(x, weight), function(x, weight))


def results_outlive_later_calls(device):
    def function(x):
        for _ in range(5):
            x = (x @ x).tanh()
        return x

    ours = compiled(function)
    inputs = [torch.randn(16, 16, device=device) / 4 for _ in range(5)]
    for actual, x in zip([ours(x) for x in inputs], inputs, strict=True):
        assert_near(actual, function(x))


def updates_in_place(device):
    def step(weight, gradient, rate):
        weight.sub_(gradient * rate)

    ours, weight = compiled(step), torch.zeros(1000, device=device)
    for rate in (0.5, 0.25, 2.0, torch.tensor(4.0)):
        ours(weight, torch.ones_like(weight), rate)
    torch.testing.assert_close(weight, torch.full_like(weight, -6.75))


def random_numbers(device):
    ours, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(20000, device=device)
    torch.manual_seed(1)
    first, second = ours(x), ours(x)
    torch.manual_seed(1)
    assert first.equal(ours(x))
    assert not first.equal(second)
    assert abs(float((first == 0).float().mean()) - 0.25) < 0.02


def a_bad_index_raises_and_leaves_the_gpu_usable(device):
    ours, x = compiled(lambda x, index: x[index]), torch.arange(5.0, device=device)
    errors = []
    for index in (7, 1):
        try:
            ours(x, torch.tensor([0, index], device=device)).tolist()
        except IndexError as error:
            errors.append(str(error))
    assert len(errors) == 1
    assert "index 7 is out of bounds" in errors[0]
    assert ours(x, torch.tensor([4, 2], device=device)).tolist() == [4, 2]


def another_thread(device):
    ours, x, results = compiled(lambda x: x.softmax(0)), torch.randn(100, device=device), []
    ours(x)
    thread = threading.Thread(target=lambda: results.append(ours(x)))
    thread.start()
    thread.join()
    assert_near(results[0], x.softmax(0))


def reports(device):
    compiled(MEMORY_BOUND["softmax"])(torch.randn(8, 256, device=device), None)
    report = fusee.reports()[-1]
    (row,) = report.kernels(all_configs=True).rows
    assert len(row["configs"]) > 1
    assert all(config["registers"] > 0 for config in row["configs"])
    assert report.fusions().rows


def _network_and_input(device):
    model = transformer(64, 2, 2).to(device).requires_grad_(False)
    return model, lambda: torch.randint(99, (2, 16), device=device)


def the_current_stream(device):
    model, make_input = _network_and_input(device)
    ours, stream = compiled(model), torch.cuda.Stream()
    ours(make_input())
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would run before its input is made.
        x = make_input()
        y = ours(x)
        assert not stream.query(), "the call waited for the stream"
        assert_near(y, model(x))


def the_users_graph_capture(device):
    model, make_input = _network_and_input(device)
    ours, x, graph = compiled(model), make_input(), torch.cuda.CUDAGraph()
    for _ in range(3):
        ours(x)
    with torch.cuda.graph(graph):
        y = ours(x)
    for _ in range(3):
        x.copy_(make_input())
        graph.replay()
        assert_near(y, model(x))


def each_fused_attention(device):
    """With masks that hide whole rows, grouped heads, one query, and keys that grow."""

    def attend(q, k, v, mask, is_causal):
        return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=k.size(1) < 4)

    flash, efficient, cudnn = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION
    for backend, dtype, groups, queries, masks, is_causal in [
        (flash, torch.float16, 2, 40, False, True),
        (flash, torch.bfloat16, 1, 1, False, False),
        (efficient, torch.float32, 4, 9, True, False),
        (efficient, torch.bfloat16, 4, 9, False, True),
        (efficient, torch.float16, 4, 1, True, False),
        (cudnn, torch.bfloat16, 2, 40, False, True),
        (cudnn, torch.float16, 4, 24, True, False),
    ]:
        torch.compiler.reset()
        ours = compiled(attend)
        for keys in (40,) if is_causal else (40, 77, 700):
            q, k, v = (
                torch.randn(2, length, heads, 32, dtype=dtype, device=device).transpose(1, 2)
                for heads, length in ((4, queries), (groups, keys), (groups, keys))
            )
            mask = torch.rand(2, 1, queries, keys, device=device) < 0.7 if masks else None
            if masks:
                mask[1, 0, 0] = False
            with sdpa_kernel(backend):
                actual, expected = ours(q, k, v, mask, is_causal), attend(q, k, v, mask, is_causal)
            assert_near(actual, expected, max(2 * torch.finfo(dtype).eps, 1e-5))
            is_native = keys == 40 and not (is_causal and queries != keys)
            assert is_native == (not fusee.reports()[-1].library_ops)


ANYWHERE = [
    bert,
    llama,
    resnet,
    layers_with_ops_of_their_own_on_cuda,
    a_cache_is_updated_in_place_before_pytorchs_kernels,
    autocast,
    half_products,
    half_convolutions,
    one_pixel_between_large_convolutions,
    a_large_network_trains_with_channels_last,
    large_products_of_unaligned_rows,
    large_convolutions_among_views,
    moving_data,
    changing_shapes_and_alignment,
    results_outlive_later_calls,
    updates_in_place,
    random_numbers,
    a_bad_index_raises_and_leaves_the_gpu_usable,
    another_thread,
    reports,
]
ON_HARDWARE = [the_current_stream, the_users_graph_capture, each_fused_attention]
