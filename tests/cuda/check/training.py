"""The models that the jobs train, and the figures by which two runs are compared."""

import hashlib

import torch
from torch import nn

import standin

REHEARSAL = standin.is_loaded()
STEPS = 4 if REHEARSAL else 30
WORDS = 8192
LONGEST = 512


class Language(nn.Module):
    def __init__(self, layers=6, width=512):
        super().__init__()
        self.embed = nn.Embedding(WORDS, width)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True)
                for _ in range(layers)
            )
        )
        self.head = nn.Linear(width, WORDS)

    def forward(self, words):
        scores = self.head(self.layers(self.embed(words)))
        # The loss has a deterministic kernel only for flat scores.
        return nn.functional.cross_entropy(scores.flatten(0, 1), words.roll(1, 1).flatten())

    @staticmethod
    def batch(size, length):
        return torch.randint(WORDS, (size, length))


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential()
        for narrow, wide in ((3, 64), (64, 128), (128, 256), (256, 512)):
            for inputs, stride in ((narrow, 2), (wide, 1)):
                convolution = nn.Conv2d(inputs, wide, 3, stride, 1)
                self.layers.extend([convolution, nn.BatchNorm2d(wide), nn.ReLU()])

    def forward(self, images):
        return (self.layers(images).mean((2, 3)) - 1).square().mean()

    @staticmethod
    def batch(size, length):
        side = length // 128 * 64  # Few shapes, as cuDNN takes long to plan for each.
        return torch.randn(size, 3, side, side)


class Trainer:
    def __init__(self, model, device="cuda"):
        self.device = device
        self.model = model.to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.initial = self.weights()

    def batches(self, size=16, *, steps=STEPS, varied=True):
        lengths = [LONGEST // 4 + step * 157 % (LONGEST * 3 // 4) for step in range(steps)]
        return [self.model.batch(size, length if varied else LONGEST // 2) for length in lengths]

    def step(self, batch, before_update=lambda: None):
        """With a batch that is on the card or pinned, this does not wait for the card."""
        batch = batch.to(self.device, non_blocking=True)
        self.optimizer.zero_grad()
        self.model(batch).backward()
        before_update()
        self.update(batch)

    def update(self, batch):
        self.optimizer.step()

    def weights(self):
        return torch.cat([each.detach().cpu().flatten() for each in self.model.parameters()])

    def outcome(self):
        """A hash of the weights, and how far they are from where they began."""
        weights = self.weights()
        return {
            "weights": hashlib.sha256(weights.numpy()).hexdigest()[:16],
            "distance": (weights - self.initial).double().norm().item(),
        }


class WithoutMatrices(nn.Module):
    """For the stand-in, which has no cuBLAS."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4096))
        self.layers = nn.ReLU()

    def forward(self, rows):
        return self.layers(rows * self.scale[:64]).sum()

    @staticmethod
    def batch(size, length):
        rows = torch.empty(size, length, 64)
        rows[0, 0].uniform_()  # All that CopyingTrainer samples.
        return rows


class CopyingTrainer(Trainer):
    """For the stand-in, where kernels do nothing but copies run, in the order of their streams.

    An update passes the batch through several blocks, and shifts a sample of each into the weights.
    So here too the weights come out wrong if any block is overwritten while it is in use.
    """

    def update(self, batch):
        blocks = [batch.flatten()]
        for _ in range(3):
            blocks.append(joined(blocks[-1][7:], blocks[-1][:7]))
        weights = self.model.scale.detach()
        for block in blocks:
            weights.copy_(joined(weights[16:], block[:16]))


def joined(first, second):
    """As torch.cat, without its kernel."""
    both = first.new_empty(len(first) + len(second))
    both[: len(first)].copy_(first)
    both[len(first) :].copy_(second)
    return both


def start(kind, **shape):
    """A trainer whose every result depends only on its batches."""
    torch.use_deterministic_algorithms(True)  # With warn_only, attention would not be.
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    return CopyingTrainer(WithoutMatrices()) if REHEARSAL else Trainer(kind(**shape))
