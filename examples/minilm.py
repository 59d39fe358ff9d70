"""Embeds a padded batch of sentences with the pretrained all-MiniLM-L6-v2. Needs transformers."""

import torch
from check import checked_against_eager
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiler turns source code into machine code.",
    "The cat slept.",
    "Programs are translated into instructions that the processor can run directly.",
    "Heavy rain is expected along the coast tomorrow, with strong winds by the evening.",
    "A kitten was taking a nap on the sofa.",
    "Storms are forecast.",
]


def main() -> None:
    model = AutoModel.from_pretrained(MODEL).eval()
    batch = AutoTokenizer.from_pretrained(MODEL)(SENTENCES, padding=True, return_tensors="pt")

    def embed(tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = model(input_ids=tokens, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).to(states.dtype)
        return torch.nn.functional.normalize((states * weights).sum(1) / weights.sum(1), dim=1)

    embeddings = checked_against_eager(embed, batch["input_ids"], batch["attention_mask"])
    similarities = (embeddings @ embeddings.T).fill_diagonal_(-1)
    for sentence, row in zip(SENTENCES, similarities, strict=True):
        print(f"{sentence}\n    nearest ({row.max():.2f}): {SENTENCES[int(row.argmax())]}")


if __name__ == "__main__":
    main()
