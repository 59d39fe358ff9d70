"""Trains a small convolutional network with Lightning, in eager and with Fusee."""

import lightning
import torch
from check import expect_close
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3)
        )
        self.losses: list[float] = []

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        loss = nn.functional.cross_entropy(self.network(images), labels)
        self.log("loss", loss)
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def train(with_fusee: bool) -> torch.Tensor:
    """Returns the loss of each step."""
    torch.manual_seed(0)
    images = torch.randn(512, 3, 32, 32)
    batches = DataLoader(TensorDataset(images, images.mean((2, 3)).argmax(1)), batch_size=32)
    model = Classifier()
    if with_fusee:
        # Only the network is compiled. In a compiled training_step, each `self.log` would be a graph break.
        model.network.compile(backend="fusee")
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(model, batches)
    return torch.tensor(model.losses)


expect_close(train(with_fusee=True), train(with_fusee=False), tolerance=1e-3)
