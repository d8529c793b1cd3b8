"""What ordinary photos' cells look like, and whitening against that."""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ..errors import InputError

ASSETS = Path(__file__).parents[1] / "assets"


def whitening(covariance: Tensor) -> Tensor:
    """The factor is in float64, as in float32 its last bits depend on the number of threads."""
    factor = torch.linalg.cholesky(covariance.double())
    identity = torch.eye(len(factor)).to(factor)
    return torch.linalg.solve_triangular(factor, identity, upper=False).T.float().contiguous()


@dataclass(frozen=True)
class Whitener:
    mean: Tensor  # (D,)
    matrix: Tensor  # (D, D)

    def __call__(self, cells: Tensor) -> Tensor:
        """Unit vectors (..., D) to whitened unit vectors."""
        return F.normalize(((cells - self.mean).to(self.matrix) @ self.matrix).float(), dim=-1)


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

    def whitener(self) -> Whitener:
        shrunk = self.covariance + self.covariance.diag().mean() * torch.eye(len(self.mean))
        return Whitener(self.mean, whitening(shrunk))
