import numpy as np
import torch
from parity import recipe
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


def authors_tensors(case, salt=""):
    return {key: torch.from_numpy(np.asarray(value)) for key, value in recipe.state_dict(case, salt).items()}


def unit_images(name, batch, height, width):
    """The parity inputs, which are normalised, on the scale that our networks take."""
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    return torch.from_numpy(recipe.images(name, batch, height, width)).float() * std + mean
