"""What ordinary photos' cells look like, and whitening against that and the user's own photos."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ....errors import InputError

ASSETS = Path(__file__).parents[3] / "assets"


@dataclass(frozen=True)
class Whitener:
    mean: Tensor  # (D,)
    matrix: Tensor  # (D, D), in the type to compute in

    def __call__(self, cells: Tensor) -> Tensor:
        """Unit vectors (..., D) to whitened unit vectors."""
        return F.normalize((cells.to(self.matrix) - self.mean) @ self.matrix, dim=-1)


@dataclass(frozen=True)
class Prior:
    """Statistics of unit-length cells, which `tools/fit_statistics.py` fits without labels."""

    mean: Tensor  # (D,)
    covariance: Tensor  # (D, D): how cells vary within an object, and between like objects
    objectness: Tensor  # (D + 1,): a direction and a bias

    @classmethod
    def load(cls, path: str, backbone: str, channels: int) -> "Prior":
        file = Path(path or ASSETS / f"{backbone}.safetensors")
        try:
            prior = cls(**{key: value.float() for key, value in load_file(file).items()})
            if prior.covariance.shape == (channels, channels):
                return prior
        except Exception:  # The file is missing, damaged or of something else.
            pass
        raise InputError(
            f"{file} holds no statistics for {backbone}. Fit them with tools/fit_statistics.py, "
            "and name the file in MODEL.PROTOTYPE.STATISTICS."
        )

    def object_probability(self, cells: Tensor) -> Tensor:
        return (cells.float() @ self.objectness[:-1] + self.objectness[-1]).sigmoid()

    def field(self, means: Tensor) -> float:
        """How far the user's field is from ordinary photos, from (C, D) means of C groups of them.

        It is the offset that the groups share: about 0 for everyday scenes, 0.2 for one kind of
        product, and 0.5 for a fixed camera.
        """
        offsets = means - self.mean
        shared = offsets.sum(0).square().sum() - offsets.square().sum()
        return max(0.0, float(shared) / max(1, len(means) * (len(means) - 1)))

    def whitener(
        self,
        samples: Iterable[tuple[Tensor, Tensor]],
        own_mean: float,
        own_covariance: float,
        dtype: torch.dtype,
    ) -> Whitener:
        """Blend in the given shares of the statistics of (N, D) cells with (N,) weights.

        Sums and factors are in float64. In float32 their last bits depend on the number of
        threads, and rounding to bfloat16 makes that large enough to move a box.
        """
        prior = self.covariance.double()
        total, first, second = 1e-6, prior.new_zeros(len(prior)), torch.zeros_like(prior)
        for cells, weights in samples:
            centred = cells.float() - self.mean
            scaled = (centred * weights[:, None].sqrt()).to(dtype)
            total += float(weights.sum())
            first += weights.double() @ centred.double()
            second += scaled.T @ scaled
        offset = first / total
        covariance = prior.lerp(second / total - offset.outer(offset), own_covariance)
        identity = torch.eye(len(offset), dtype=torch.float64)
        factor = torch.linalg.cholesky(covariance + covariance.diag().mean() * identity)
        matrix = torch.linalg.solve_triangular(factor, identity, upper=False).T
        return Whitener((self.mean + min(1, own_mean) * offset).to(dtype), matrix.to(dtype))
