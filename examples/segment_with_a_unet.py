"""Train a small U-Net to mark discs among squares in noisy pictures, convert it, and compare the two's overlap."""

import torch
from torch import nn

import spikewright as sw

torch.manual_seed(0)
rows, columns = torch.meshgrid(torch.arange(24.0), torch.arange(24.0), indexing="ij")


def pictures(count):
    """Each has a disc and a square of the same brightness. Only the disc is to be marked."""
    top, left = 4 + 16 * torch.rand(2, 2, count, 1, 1, 1)
    disc = torch.hypot(rows - top[0], columns - left[0]) < 5
    square = torch.maximum((rows - top[1]).abs(), (columns - left[1]).abs()) < 2
    return (disc | square) + 0.3 * torch.randn(disc.shape), disc


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.middle, self.coarse = block(1, 8), block(8, 12), block(12, 16)
        self.pool = nn.MaxPool2d(2)
        self.coarse_up, self.middle_up = nn.ConvTranspose2d(16, 12, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")
        self.middle_out, self.fine_out, self.mask = block(24, 8), block(16, 8), nn.Conv2d(8, 1, 1)

    def forward(self, x):
        fine = self.fine(x)
        middle = self.middle(self.pool(fine))
        y = self.middle_out(torch.cat([self.coarse_up(self.coarse(self.pool(middle))), middle], 1))
        return self.mask(self.fine_out(torch.cat([self.middle_up(y), fine], 1)))


model = UNet()
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(150):
    x, mask = pictures(16)
    optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(model(x), mask.float()).backward()
    optimizer.step()

snn = sw.convert(model, pictures(200)[0])
x, mask = pictures(500)


def overlap(logits):
    """Intersection over union."""
    marked = torch.as_tensor(logits) > 0
    return (marked & mask).sum() / (marked | mask).sum()


print(f"overlap: spiking {overlap(snn.run(x).logits):.2%}, float {overlap(model.eval()(x)):.2%}")
