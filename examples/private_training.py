"""DP-SGD (Abadi et al., 2016) on Fashion-MNIST: clips each example's gradient, and adds noise.

It shows the mechanism. A real guarantee also needs an accountant and a secure source of noise.
"""

from common import load_fashion, parse_options, report_accuracy, show_progress

import taper
from taper import Tensor, nn
from taper.func import functional_call, grad_and_value, vmap

MAX_NORM, NOISE, MEAN_BATCH = 1.0, 1.0, 256

options = parse_options(__doc__)
taper.manual_seed(0)
images, labels = load_fashion("train", options.device, 2000 if options.quick else None)
model = nn.Sequential(nn.Flatten(-2), nn.Linear(28 * 28, 32), nn.Tanh(), nn.Linear(32, 10))
parameters = dict(model.to(options.device).named_parameters())
optimizer = taper.optim.SGD(parameters.values(), lr=0.2, momentum=0.8)


def loss_of(weights: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
    """The loss on one example."""
    return nn.functional.cross_entropy(functional_call(model, weights, image), label)


def clipped_gradient(image: Tensor, label: Tensor) -> tuple[list[Tensor], Tensor]:
    """One example's gradient, with a norm of at most MAX_NORM, and its loss."""
    weights = {name: parameter.detach() for name, parameter in parameters.items()}
    gradients, loss = grad_and_value(loss_of)(weights, image, label)
    norm = taper.stack([gradient.square().sum() for gradient in gradients.values()]).sum().sqrt()
    return [gradient / (norm / MAX_NORM).clamp(min=1) for gradient in gradients.values()], loss


@taper.compile
def step(batch: Tensor) -> Tensor:
    """One noisy update."""
    gradients, losses = vmap(clipped_gradient)(images[batch], labels[batch])
    for parameter, each in zip(parameters.values(), gradients):
        parameter.grad = (each.sum(0) + NOISE * MAX_NORM * taper.randn_like(parameter)) / MEAN_BATCH
    optimizer.step()
    optimizer.zero_grad()
    return losses.mean()


steps = 20 if options.quick else 700
for done in range(1, steps + 1):
    # The analysis needs each example to be drawn on its own, so the size of a batch varies.
    is_drawn = taper.rand(len(labels)) < MEAN_BATCH / len(labels)
    show_progress(done, steps, step(is_drawn.nonzero()[:, 0].to(options.device)))
report_accuracy(model, options)
