"""Three small CUDA jobs. Each checks its own result, and says which device it ran on."""

import os
import sys

import torch


def matmul() -> str:
    """Bound by arithmetic, so it gains from a larger instance."""
    matrix = torch.randn(8192, 8192, device="cuda")
    orthogonal = torch.linalg.qr(matrix).Q
    product = matrix
    for _ in range(60):
        product = product @ orthogonal
    drift = abs((product.norm() / matrix.norm()).item() - 1)
    assert drift < 0.01, drift
    return f"60 rotations changed the norm by {drift:.1e}"


def bandwidth() -> str:
    """Bound by memory."""
    values = torch.zeros(2**28, device="cuda")
    for _ in range(1000):
        values += 1
    assert values.min().item() == values.max().item() == 1000
    return "1,000 passes over 1 GiB"


def train() -> str:
    """Too small to fill a GPU, so it is about as fast on one slice."""
    inputs = torch.randn(4096, 32, device="cuda")
    targets = inputs[:, :2].prod(dim=1, keepdim=True)
    model = torch.nn.Sequential(torch.nn.Linear(32, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(2000):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss.item() < 0.1, loss.item()
    return f"loss {loss.item():.4f} after 2,000 steps"


if __name__ == "__main__":
    torch.manual_seed(0)
    outcome = {"matmul": matmul, "bandwidth": bandwidth, "train": train}[sys.argv[1]]()
    print(f"{torch.cuda.get_device_name()} ({os.environ.get('CUDA_VISIBLE_DEVICES')}): {outcome}")
