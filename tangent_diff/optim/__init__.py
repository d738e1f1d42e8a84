"""Optimisers as pure functions, with PyTorch's update rules. The compiler inlines them, to differentiate a step."""

from ..runtime.roles import Role
from .clipping import clip_by_global_norm
from .updates import Optimizer as Optimizer
from .updates import adam, adamw, sgd

_ROLE = Role.INLINED

__all__ = ["adam", "adamw", "clip_by_global_norm", "sgd"]
