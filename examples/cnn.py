"""Trains a convolutional network on Fashion-MNIST, and draws what it confuses with what."""

from common import GARMENTS, load_fashion, parse_options, report_accuracy, show_progress
from matplotlib.figure import Figure

import taper
from taper import Tensor, nn
from taper.utils.data import DataLoader, TensorDataset


def block(before: int, after: int) -> nn.Module:
    """Halves the image's sides."""
    convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU())


options = parse_options(__doc__)
taper.manual_seed(0)
data = TensorDataset(*load_fashion("train", options.device, 1280 if options.quick else None))
loader = DataLoader(data, batch_size=64, shuffle=True, drop_last=True)
features = nn.Sequential(nn.Unflatten(1, (1, 28)), block(1, 16), block(16, 32), nn.Flatten())
model = nn.Sequential(features, nn.Dropout(0.2), nn.Linear(32 * 7 * 7, 10)).to(options.device)

epochs = 2
optimizer = taper.optim.AdamW(model.parameters())
scheduler = taper.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * len(loader))


@taper.compile
def step(images: Tensor, labels: Tensor) -> Tensor:
    """One update. It follows the scheduler without compiling again."""
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


for epoch in range(epochs):
    for done, batch in enumerate(loader, epoch * len(loader) + 1):
        show_progress(done, scheduler.total_steps, step(*batch))
        scheduler.step()
report_accuracy(model, options)

images, labels = load_fashion("t10k", options.device, 200 if options.quick else 2000)
with taper.no_grad():
    confusion = taper.bincount(10 * labels + model(images).argmax(1), minlength=100).reshape(10, 10)
figure = Figure(layout="constrained")
axes = figure.subplots()
figure.colorbar(axes.imshow(confusion.fill_diagonal_(0).cpu(), cmap="Reds"), label="mistakes")
axes.set_xticks(range(10), GARMENTS, rotation=60)
axes.set_yticks(range(10), GARMENTS)
axes.set(xlabel="guess", ylabel="label")
figure.savefig(path := options.out / "confusion.png")
print("wrote", path)
