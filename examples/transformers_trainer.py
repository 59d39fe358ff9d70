"""Fine-tunes MiniLM for a few steps with transformers' Trainer, in eager and with Fusee."""

import tempfile

import torch
from check import expect_close
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(MODEL)
EXAMPLES = [
    {**tokenizer(f"The film was {'very ' * count}{word}.", padding="max_length", max_length=32), "labels": label}
    for count in range(24)
    for label, word in enumerate(("dull", "good"))
]


def train(with_fusee: bool) -> torch.Tensor:
    """Returns the loss of each step. Dropout is off, since Fusee draws other random numbers than eager."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        MODEL, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    if with_fusee:
        # Accelerate refuses `torch_compile_backend="fusee"`, as it does any name outside its own list. A model that is
        # compiled in place keeps its class and the names of its weights, so Trainer saves it as usual.
        model.compile(backend="fusee")
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, num_train_epochs=1, logging_steps=1, disable_tqdm=True, use_cpu=True)
        trainer = Trainer(model, arguments, train_dataset=EXAMPLES)
        trainer.train()
    return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


expect_close(train(with_fusee=True), train(with_fusee=False), tolerance=1e-3)
