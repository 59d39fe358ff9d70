"""Serves sentence embeddings over HTTP from many threads, which share one model. It needs no torch.

POST a text to get its embedding as JSON. Without --port, it sends itself requests from eight clients, and checks them.
"""

import argparse
import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import fusee

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_BYTES = 1 << 16

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
# A call releases the GIL. With one thread for each call, requests run side by side, and none waits for a shared pool.
model = fusee.load(hf_hub_download(MODEL, "onnx/model.onnx"), threads=1)


def embed(text: str) -> list[float]:
    ids = numpy.array([tokenizer.encode(text).ids])
    (states,) = model(input_ids=ids, attention_mask=numpy.ones_like(ids), token_type_ids=numpy.zeros_like(ids))
    embedding: list[float] = states[0].mean(0).tolist()
    return embedding


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MOST_BYTES:
            self.send_error(400, f"send a text of at most {MOST_BYTES} bytes, with its length")
            return
        body = json.dumps(embed(self.rfile.read(int(length)).decode(errors="replace"))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def check(server: ThreadingHTTPServer) -> None:
    def ask(text: str) -> object:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{server.server_port}", text.encode()) as reply:
            return json.load(reply)

    texts = [f"Request {number} is about {'a compiler and ' * (number % 9)}a cat." for number in range(200)]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with ThreadPoolExecutor(8) as clients:
        replies = list(clients.map(ask, texts))
    if replies != list(map(embed, texts)):
        raise SystemExit("a reply differs from the same call made alone")
    print(f"{len(replies)} replies have the bits of the same calls made alone")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    port = parser.parse_args().port
    embed("A first call compiles the model, before any client waits for it.")
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if port:
            server.serve_forever()
        else:
            check(server)
