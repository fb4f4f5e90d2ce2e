"""Run by test_ddp.py: trains on two ranks, and saves what each of them saw."""

import copy
import sys
from pathlib import Path

import pytorch_lightning as pl
import torch
from helpers import quiet_trainer, tiny_data, tiny_module

from daformer_pl import Method
from daformer_pl.core.batch import Prediction
from daformer_pl.core.collectives import mean_over_ranks
from daformer_pl.uda.terms import FeatureDistanceTerm, View


class Witness(pl.Callback):
    def __init__(self):
        self.seen = {"samples": [], "own": [], "synced": []}

    def on_train_start(self, trainer, module):
        for name, parameter in module.network.named_parameters():
            parameter.register_hook(lambda gradient, name=name: self.add(name, gradient))

    def add(self, name, gradient):
        self.own[name] = self.own.get(name, 0) + gradient

    def on_train_batch_start(self, trainer, module, batches, _):
        self.own = {}
        if trainer.global_rank == 1 and trainer.global_step == 1:  # nothing to learn from, on one rank only
            for batch in batches:
                batch.source.labels.fill_(255)
                batch.source.images.fill_(7)
        self.seen["samples"] += [crop for batch in batches for crops in batch for crop in crops.images]

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.seen["own"].append(self.own)
        self.seen["synced"].append({name: each.grad.clone() for name, each in module.network.named_parameters()})


def pooled_distance(module, rank):
    """Rank 0 has four thing cells at distance 2, and rank 1 has none."""
    reference = copy.deepcopy(module.method.reference)
    reference.network.forward = lambda images: [images]
    zeros = torch.zeros(1, 4, 2, 2)
    term = FeatureDistanceTerm(reference, 1.0, [1], 0.75, pool_ranks=True)
    return mean_over_ranks(
        term(Prediction([], zeros + 1, zeros), View(zeros, torch.full((1, 8, 8), 1 - rank)))["feature_distance"]
    )


if __name__ == "__main__":
    data, witness = tiny_data(Path(sys.argv[1]), crop=48), Witness()
    method = Method(
        masked_consistency={"weight": 1, "block": 16}, self_training={"policy": "aligned"}, dice={"weight": 1}
    )
    module = tiny_module(data, method, {"detail": 32}, steps=3, accumulate=2)
    trainer = quiet_trainer(
        devices=2, strategy="ddp", precision="bf16-mixed", callbacks=[witness], val_check_interval=2
    )
    trainer.fit(module, data)
    trainer.save_checkpoint("two.ckpt")
    results = {"state": module.state_dict(), "confusions": module.confusions}
    results["pooled"] = pooled_distance(module, trainer.global_rank)
    torch.save(witness.seen | results, f"rank{trainer.global_rank}.pt")
    trainer.strategy.barrier()
