"""Fits a multitask Gaussian process with a prior, and a variational classifier."""

from typing import Any

import gpytorch
import torch
from common import filled, normal, report, train
from gpytorch import distributions, kernels, likelihoods, means, mlls, variational


class Multitask(gpytorch.models.ExactGP):
    def __init__(self, x: Any, y: Any) -> None:
        super().__init__(x, y, likelihoods.MultitaskGaussianLikelihood(2))
        base = kernels.RBFKernel(lengthscale_prior=gpytorch.priors.HalfNormalPrior(2.0))
        self.mean = means.MultitaskMean(means.ConstantMean(), 2)
        self.kernel = kernels.MultitaskKernel(base, 2, rank=1)

    def forward(self, x: Any) -> Any:
        return distributions.MultitaskMultivariateNormal(self.mean(x), self.kernel(x))


class Classifier(gpytorch.models.ApproximateGP):
    def __init__(self, points: Any) -> None:
        posterior = variational.CholeskyVariationalDistribution(len(points), mean_init_std=0.0)
        super().__init__(variational.VariationalStrategy(self, points, posterior))
        self.kernel = kernels.ScaleKernel(kernels.MaternKernel(1.5))

    def forward(self, x: Any) -> Any:
        return distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    x, unseen = normal(60, 2), normal(4, 2)
    y = x.sin() + 0.1 * normal(60, 2)
    model = filled(Multitask(x, y))
    evidence = mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    loss = train(torch.optim.Adam(model.parameters(), 0.1), lambda: -evidence(model(x), y), 40)
    classifier, labels = Classifier(x[:12].clone()), (y[:, 0] > 0).double()
    bound = mlls.VariationalELBO(likelihoods.BernoulliLikelihood(), classifier, 60)
    optimizer = torch.optim.Adam(classifier.parameters(), 0.1)
    elbo = train(optimizer, lambda: -bound(classifier(x), labels), 40)
    posterior = model.eval()(unseen)
    return {"loss": loss, "elbo": elbo, "mean": posterior.mean, "variance": posterior.variance}


report(job)
