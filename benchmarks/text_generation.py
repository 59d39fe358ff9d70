"""Times a Llama-like model with 4-bit weights in blocks of 32, on llama.cpp, ONNX Runtime GenAI and a session of Fusee.

Fusee and ONNX Runtime GenAI run the file that the latter's builder writes, and llama.cpp runs Q4_0. All three round
activations to 8 bits. The engines take turns in processes of their own, and each reads a new random prompt each time.
"""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy
from turns import take_turns

# Takes tokens, and whether they start a new text. Returns the likeliest next token.
Step: TypeAlias = Callable[[list[int], bool], int]

THREADS = len(os.sched_getaffinity(0))
REPLY_TOKENS = 32


def write_gguf(name: str, path: Path) -> None:
    import gguf
    import llama_cpp
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name)
    config = model.config
    with tempfile.NamedTemporaryFile(dir=path.parent) as wide:
        writer = gguf.GGUFWriter(wide.name, "llama")
        writer.add_tokenizer_model("no_vocab")
        writer.add_vocab_size(config.vocab_size)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
        for key, weight in model.named_parameters():
            values = weight.detach().float().numpy()
            if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp's rotary embedding pairs other rows.
                values = (
                    values.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(values.shape)
                )
            writer.add_tensor(names.get_name(key, [".weight"]), values.astype("float16") if values.ndim > 1 else values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        settings.pure = True  # The embedding gets 4 bits too, as in the other file.
        if llama_cpp.llama_model_quantize(wide.name.encode(), bytes(path), settings) != 0:
            raise SystemExit("llama.cpp could not quantise the model")


def on_llama_cpp(folder: Path, length: int) -> Step:
    import llama_cpp

    model = llama_cpp.Llama(
        str(folder / "model.gguf"),
        n_ctx=length,
        n_threads=THREADS,
        n_threads_batch=THREADS,
        flash_attn=True,
        verbose=False,
    )

    def step(tokens: list[int], is_new: bool) -> int:
        if is_new:
            model.reset()
        model.eval(tokens)
        return int(numpy.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),)).argmax())

    return step


def on_genai(folder: Path, length: int) -> Step:
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=length + 1, min_length=length, do_sample=False)
    generator: Any = None

    def step(tokens: list[int], is_new: bool) -> int:
        nonlocal generator
        if is_new:
            generator = None  # Frees its cache first.
            generator = genai.Generator(model, settings)
            generator.append_tokens(tokens)
        generator.generate_next_token()
        return int(generator.get_next_tokens()[0])

    return step


def on_fusee(folder: Path, _length: int) -> Step:
    import fusee

    session = fusee.load(folder / "model.onnx").session()
    seen = 0

    def step(tokens: list[int], is_new: bool) -> int:
        nonlocal seen
        if is_new:
            session.reset()
        seen = len(tokens) + (0 if is_new else seen)
        (logits,) = session(numpy.array([tokens]), numpy.ones((1, seen), "int64"))
        return int(logits[0, -1].argmax())

    return step


ENGINES = {"llama.cpp": on_llama_cpp, "ONNX Runtime GenAI": on_genai, "Fusee": on_fusee}


def build_timed(engine: str, folder: Path, prompt_tokens: int) -> Callable[[], tuple[float, ...]]:
    began = time.perf_counter()
    step = ENGINES[engine](folder, prompt_tokens + REPLY_TOKENS + 1)
    random = numpy.random.default_rng(0)

    def measure() -> tuple[float, ...]:
        """The rates of the prompt and the reply, the peak memory in MB, and the seconds since loading began."""
        start = time.perf_counter()
        token = step(random.integers(1000, 20000, prompt_tokens).tolist(), True)
        middle = time.perf_counter()
        for _ in range(REPLY_TOKENS):
            token = step([token], False)
        end = time.perf_counter()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        return prompt_tokens / (middle - start), REPLY_TOKENS / (end - middle), peak, end - began

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--prompt-tokens", type=int, nargs="+", default=[256, 2048])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="keeps the converted files")
    arguments = parser.parse_args()
    folder = arguments.models / Path(arguments.model).name
    if not (folder / "genai_config.json").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", arguments.model, "-o", folder]
        flags = ["-p", "int4", "-e", "cpu", "-c", folder / "cache", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *flags], check=True, stdout=sys.stderr)
    if not (folder / "model.gguf").exists():
        write_gguf(arguments.model, folder / "model.gguf")

    print("| prompt | engine | prompt, tokens/s | reply, tokens/s | peak MB | first reply, s |")
    for length in arguments.prompt_tokens:
        with tempfile.TemporaryDirectory() as os.environ["FUSEE_CACHE_DIR"]:
            builders = [functools.partial(build_timed, engine, folder, length) for engine in ENGINES]
            results = take_turns(builders, arguments.rounds + 1)
        for engine, (first, *later) in zip(ENGINES, results, strict=True):
            prompt, reply = (statistics.median(each[column] for each in later) for column in (0, 1))
            print(
                f"| {length} | {engine} | {prompt:.0f} | {reply:.0f} | {later[-1][2]:.0f} | {first[3]:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
