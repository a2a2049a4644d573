"""Trains a classifier on Fashion-MNIST, then draws the training images with the largest gradients.

Those are the ones that the model most disagrees with: odd garments, and doubtful labels.
"""

from common import GARMENTS, load_fashion, parse_options, report_accuracy, show_progress
from matplotlib.figure import Figure

import taper
from taper import Tensor, nn
from taper.func import functional_call, grad, vmap
from taper.nn.functional import cross_entropy

options = parse_options(__doc__)
images, labels = load_fashion("train", options.device, 2000 if options.quick else None)
taper.manual_seed(0)
model = nn.Sequential(nn.Flatten(-2), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
model.to(options.device)

batches = taper.cat([taper.randperm(len(labels)) for _ in range(5)]).to(options.device).split(200)
optimizer = taper.optim.AdamW(model.parameters(), lr=5e-3)
scheduler = taper.optim.lr_scheduler.PolynomialLR(optimizer, total_iters=len(batches))


@taper.compile
def step(batch: Tensor) -> Tensor:
    """Forward, backward and the update, as one fused program."""
    loss = cross_entropy(model(images[batch]), labels[batch])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


for done, batch in enumerate(batches, 1):
    show_progress(done, len(batches), step(batch))
    scheduler.step()
report_accuracy(model, options)


@taper.compile
@vmap
def gradient_norms(image: Tensor, label: Tensor) -> Tensor:
    """The norm of each example's own gradient, over all the weights."""
    gradients = grad(lambda w: cross_entropy(functional_call(model, w, image), label))(weights)
    return taper.stack([gradient.square().sum() for gradient in gradients.values()]).sum().sqrt()


weights = dict(model.state_dict())
norms = taper.cat([gradient_norms(*pair) for pair in zip(images.split(200), labels.split(200))])

figure = Figure(figsize=(11, 5.5), layout="constrained")
figure.suptitle("Largest gradients: the label, and (what the model sees)")
for axes, index in zip(figure.subplots(3, 8).flat, norms.topk(24).indices.tolist()):
    axes.imshow(images[index].cpu(), cmap="gray")
    axes.set_title(f"{GARMENTS[labels[index]]}\n({GARMENTS[model(images[index]).argmax()]})")
    axes.axis("off")
figure.savefig(path := options.out / "largest_gradients.png")
print("wrote", path)
