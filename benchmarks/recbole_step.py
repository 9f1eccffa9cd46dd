"""The median seconds of a step of RecBole's NGCF at batch 2,048. speed.py runs it with --recbole.

    python recbole_step.py FOLDER    # which holds gowalla/gowalla.inter

It runs in an environment of its own, which needs RecBole 1.2.1 and not graphrec.
"""

import itertools
import statistics
import sys
import time

import scipy.sparse
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import NGCF

folder = sys.argv.pop()  # RecBole reads the command line too
# RecBole still uses names that NumPy and SciPy have removed.
Config.compatibility_settings = lambda _: None
scipy.sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)

settings = {"data_path": folder, "train_batch_size": 2048, "use_gpu": False}
settings["eval_args"] = {"split": {"RS": [1, 0, 0]}}
config = Config("NGCF", "gowalla", config_dict=settings)
batches = data_preparation(config, create_dataset(config))[0]
model = NGCF(config, batches.dataset)
adam, steps = torch.optim.Adam(model.parameters()), []
for batch in itertools.islice(batches, 6):
    started = time.perf_counter()
    adam.zero_grad()
    model.calculate_loss(batch).backward()
    adam.step()
    steps.append(time.perf_counter() - started)
print(statistics.median(steps[1:]))
