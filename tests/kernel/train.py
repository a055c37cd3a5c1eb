"""A training script that knows nothing of lowtide, and halves its batch when memory runs out."""

import torch

torch.manual_seed(0)
# Wide activations for little arithmetic, as the guest emulates every instruction.
model = torch.nn.Sequential(
    torch.nn.Embedding(64, 4096), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool1d(1)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def step(batch_size):
    optimizer.zero_grad()
    loss = model(torch.randint(64, (batch_size,))).square().mean()
    loss.backward()
    optimizer.step()


batch_size, steps = 65536, 0
while steps < 3:
    try:
        step(batch_size)
        steps += 1
    except torch.OutOfMemoryError:
        batch_size //= 2
print("trained with batches of", batch_size)
