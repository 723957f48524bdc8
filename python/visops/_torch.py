"""Chooses how plans are called, by what the program's PyTorch can do."""

import torch

if hasattr(torch.library, "register_vmap"):  # from 2.5
    from visops._dispatch import hides_memory, is_needed, run, watch
else:
    from visops._old_torch import hides_memory, is_needed, run, watch

__all__ = ["hides_memory", "is_needed", "run"]

watch()
