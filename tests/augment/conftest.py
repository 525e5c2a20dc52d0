import pytest
import torch


@pytest.fixture
def seeded():
    return lambda seed=0: torch.Generator().manual_seed(seed)


@pytest.fixture
def pixels(seeded):
    """Uint8 images that are not square, darker towards the left and short of the full range."""
    noise = torch.randint(90, (16, 3, 24, 30), generator=seeded(1))
    return (20 + noise + 4 * torch.arange(30)).to(torch.uint8)
