"""Draws with each chain's own covariance, from a shared factor and a few gradients.

With V = RR' shared and H a chain's own Hessian, M = R'HR is the identity but for a few directions.
R M^(-1/2) z has covariance H⁻¹, and Lanczos's iteration finds M^(-1/2) z in a few products.
"""

import torch
from torch import Tensor

from gpuimpute.models.newton import Factor
from gpuimpute.models.posterior import Posterior

MOST_STEPS = 12
NUDGE = 0.2  # in posterior SDs: short enough to be linear, and well above float32 rounding
SETTLED = 0.5  # a step that moves the draw by fewer posterior SDs than this is the last
LEAST_RATIO = 1e-3  # of own to shared curvature; below it lies only rounding


def inverse_root_times(
    posterior: Posterior, theta: Tensor, gradient: Tensor, shared: Factor, noise: Tensor
) -> Tensor:
    """R M^(-1/2) noise, for noise [chains, size]. `gradient` is that at `theta`."""
    length = noise.norm(dim=1, keepdim=True)
    basis = (noise / length)[:, None]
    images = basis[:, :0]
    weights = torch.ones(len(noise), 1, dtype=noise.dtype)
    for steps in range(1, min(MOST_STEPS, posterior.size) + 1):
        _, nudged = posterior.evaluate(theta + NUDGE * shared.colour(basis[:, -1]), False)
        image = shared.whiten(gradient - nudged)[:, None] / NUDGE
        images = torch.cat([images, image], dim=1)
        # These matrices are tiny, and quicker to decompose on the CPU.
        projected = (basis @ images.mT).cpu()
        ratios, vectors = torch.linalg.eigh((projected + projected.mT) / 2)
        ratios = ratios.clamp(min=LEAST_RATIO)
        earlier = torch.nn.functional.pad(weights, (0, steps - weights.shape[1]))
        weights = (vectors @ (vectors[:, 0] * ratios.rsqrt())[..., None])[..., 0]
        change = (vectors.mT @ (weights - earlier)[..., None])[..., 0] * ratios.sqrt()
        if steps > 1 and (change.norm(dim=1) * posterior.size**0.5 < SETTLED).all():
            break
        for _ in range(2):  # twice, since the remainder can be as small as the rounding
            image = torch.nn.functional.normalize(image - image @ basis.mT @ basis, dim=2)
        basis = torch.cat([basis, image], dim=1)
    corrected = weights.to(noise.device)[:, None] @ basis[:, : weights.shape[1]]
    return shared.colour(corrected[:, 0] * length)
