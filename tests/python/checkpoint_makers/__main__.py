"""Writes small checkpoints with their makers' own packages: `make checkpoints` runs this.

Beside each one, expected.pt holds the weights as the maker expands them, and the logits of a model with those.
"""

import gc
import importlib
import sys
from pathlib import Path

import torch
import transformers

gc.disable()  # the imports make millions of objects, and little garbage
torch.set_grad_enabled(False)
torch.set_num_threads(1)
transformers.logging.disable_progress_bar()

root, *chosen = sys.argv[1:]
for maker in chosen or ["by_transformers", "by_bitsandbytes", "by_compressed_tensors", "by_modelopt", "by_gptqmodel"]:
    importlib.import_module(maker).write(Path(root))
