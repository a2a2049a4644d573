"""Accumulates metrics of classification, regression and images over batches."""

from typing import Any

import torchmetrics
from common import normal, report
from torchmetrics import classification, image, regression


def job() -> dict[str, Any]:
    kinds = classification.BinaryAUROC, classification.BinaryF1Score, classification.BinaryHingeLoss
    scores = torchmetrics.MetricCollection([kind() for kind in kinds])
    errors = torchmetrics.MetricCollection(regression.R2Score(), regression.SpearmanCorrCoef())
    for _ in range(300):
        truth = normal(32)
        guess = truth + normal(32)
        scores(guess.sigmoid(), (truth > 0).long())
        errors(guess, truth)
    pictures = normal(2, 3, 48, 48).sigmoid()
    quality = image.UniversalImageQualityIndex()(pictures, pictures.sqrt())
    return {**scores.compute(), **errors.compute(), "quality": quality}


report(job)
