"""The workloads in plain PyTorch, run as its users run them: channels-last, under autocast."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torchvision import models

from transformers_torch import Encoder, build_gpt2, decoder

AUTOCAST = {"float32": None, "mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}

LossFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Workload:
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    # Of the labels, or None for a forecast of the input's shape.
    classes: int | None
    batch_size: int
    label_shape: tuple[int, ...] = ()
    # For a model of text, whose classes are its last axis.
    vocabulary: int | None = None


class EfficientNet(nn.Module):
    def __init__(self, trainable: bool) -> None:
        super().__init__()
        self.trainable = trainable
        self.trunk = models.efficientnet_b0().features.requires_grad_(trainable)
        self.head = nn.Linear(1280, 101)

    def train(self, mode: bool = True) -> "EfficientNet":
        super().train(mode)
        self.trunk.train(mode and self.trainable)
        return self

    def calibrate(self, images: torch.Tensor) -> None:
        """Give batch norm real statistics: without them a frozen random trunk decays to zeros."""
        for module in self.trunk.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        self.trunk.train()(images)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.trunk(x).mean((2, 3)))


def frozen_efficientnet() -> nn.Module:
    model = EfficientNet(trainable=False)
    model.calibrate(torch.rand(4, 3, 224, 224))
    return model


def fashion_cnn() -> nn.Module:
    blocks = []
    for before, after in ((1, 64), (64, 128), (128, 256)):
        blocks += [nn.BatchNorm2d(before), nn.Conv2d(before, after, 5, padding=2), nn.ELU()]
        blocks += [nn.MaxPool2d(2), nn.Dropout(0.25)]
    head = [nn.Flatten(), nn.Linear(256 * 9, 256), nn.ELU(), nn.Dropout(0.5), nn.Linear(256, 8)]
    return nn.Sequential(*blocks, *head)


class ITransformer(nn.Module):
    def __init__(self, width: int = 512, depth: int = 3) -> None:
        super().__init__()
        # Its feed-forward is the same arithmetic as a pair of Conv1D with a window of one.
        encoders = [
            nn.TransformerEncoderLayer(width, 8, width, 0.1, "gelu", batch_first=True)
            for _ in range(depth)
        ]
        self.layers = nn.Sequential(
            nn.Linear(96, width),
            nn.Dropout(0.1),
            *encoders,
            nn.LayerNorm(width),
            nn.Linear(width, 96),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x.transpose(1, 2)).transpose(1, 2)


def unet_block(before: int, after: int) -> nn.Module:
    layers = []
    for width in (before, after):
        layers += [nn.Conv2d(width, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)]
        layers += [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNetLevel(nn.Module):
    """One level of a U-Net, with all those below it."""

    def __init__(self, channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width = widths[0]
        below = UNetLevel(width, widths[1:]) if widths[1:] else unet_block(width, 2 * width)
        self.down = unet_block(channels, width)
        self.below = nn.Sequential(
            nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, 2)
        )
        self.up = unet_block(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.down(x)
        return self.up(torch.cat([self.below(skip), skip], 1))


def unet() -> nn.Module:
    return nn.Sequential(UNetLevel(3, (32, 64, 128, 256)), nn.Conv2d(32, 3, 1))


WORKLOADS = {
    "transfer": Workload(frozen_efficientnet, (3, 224, 224), 101, 32),
    "finetune": Workload(lambda: EfficientNet(trainable=True), (3, 224, 224), 101, 32),
    "fashion": Workload(fashion_cnn, (1, 28, 28), 8, 100),
    "itransformer": Workload(ITransformer, (96, 21), None, 32),
    "mobilenet": Workload(models.mobilenet_v2, (3, 224, 224), 1000, 16),
    "resnet": Workload(models.resnet50, (3, 224, 224), 1000, 16),
    "convnext": Workload(models.convnext_tiny, (3, 224, 224), 1000, 16),
    "unet": Workload(unet, (3, 128, 128), 3, 16, (128, 128)),
    "decoder": Workload(decoder, (1024,), 16_384, 2, (1024,), 16_384),
    "long": Workload(decoder, (4096,), 16_384, 1, (4096,), 16_384),
    "encoder": Workload(Encoder, (128,), 2, 16, (), 30_522),
    "gpt2": Workload(build_gpt2, (1024,), 50_304, 8, (1024,), 50_304),
}


def token_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def prepare_inputs(
    workload: Workload, model: nn.Module, batch_size: int
) -> tuple[nn.Module, torch.Tensor, torch.Tensor, LossFunction]:
    """Returns the model in the inputs' memory format, the inputs, the labels and the loss."""
    x = torch.rand(batch_size, *workload.input_shape)
    if workload.classes is None:
        return model, x, torch.rand_like(x), nn.MSELoss()
    y = torch.randint(workload.classes, (batch_size, *workload.label_shape))
    if workload.vocabulary is not None:
        return model, torch.randint(workload.vocabulary, x.shape), y, token_loss
    model, x = (item.to(memory_format=torch.channels_last) for item in (model, x))
    return model, x, y, nn.CrossEntropyLoss()


def make_step(
    workload: Workload, batch_size: int, policy: str, training: bool, compiled: bool = False
) -> Callable[[], float | None]:
    """A function that runs one step, and returns its loss if it trains."""
    torch.manual_seed(0)
    model = workload.build().train(training)
    model, x, y, loss_of = prepare_inputs(workload, model, batch_size)
    if compiled and workload.vocabulary is not None:
        loss_of = torch.compile(loss_of)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.Adam(trained, 1e-4, fused=workload.vocabulary is not None)
    scaler = torch.amp.GradScaler("cpu", enabled=policy == "mixed_float16")

    if compiled:
        model.compile()

    def forward() -> torch.Tensor:
        with torch.autocast("cpu", AUTOCAST[policy], enabled=policy != "float32"):
            return model(x).float()

    def train() -> float:
        optimizer.zero_grad()
        loss = loss_of(forward(), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    def predict() -> None:
        with torch.inference_mode():
            forward()

    return train if training else predict
