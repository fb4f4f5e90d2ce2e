"""Kills its process at $KILL_AT: "step N" of the run, while it writes its "label N", or after a "stage"."""

import itertools
import os
import signal

import numpy as np

from daformer_pl import DAFormerModule

written, save, step, end = itertools.count(1), np.save, DAFormerModule.training_step, DAFormerModule.on_train_end


def reach(place):
    if os.environ.get("KILL_AT") == place:
        os.kill(os.getpid(), signal.SIGKILL)


def saving(file, array):
    if "labels" in file.name:
        reach(f"label {next(written)}")
    save(file, array)


def stepping(self, batches, batch_index):
    reach(f"step {self.run_step}")
    return step(self, batches, batch_index)


def ending(self):
    end(self)
    reach("stage")


np.save, DAFormerModule.training_step, DAFormerModule.on_train_end = saving, stepping, ending
