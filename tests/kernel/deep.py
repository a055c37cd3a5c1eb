"""A training script that knows nothing of lowtide, and saves 640 MiB for each backward pass."""

import torch

torch.manual_seed(0)
# Little arithmetic, as the guest emulates every instruction.
model = torch.nn.Sequential(torch.nn.Embedding(64, 4096), *(torch.nn.ReLU() for _ in range(40)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    loss = model(torch.randint(64, (1024,))).mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
