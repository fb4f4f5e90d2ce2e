"""The LightningModule: a student, its teacher, and the training step."""

from collections import Counter, defaultdict
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import ParallelStrategy
from torch import Tensor, nn

from daformer_pl.core.batch import PADDING, Crops, TrainingBatch, ValidationImage
from daformer_pl.core.errors import UserError
from daformer_pl.inference.checkpoint import CARD_KEY, Card
from daformer_pl.core.labels import LabelSet
from daformer_pl.lightning.guard import FiniteGuard
from daformer_pl.lightning.callbacks.health import PseudoLabelHealth
from daformer_pl.lightning.loading import LoaderTeardown
from daformer_pl.lightning.callbacks.monitor import Monitor
from daformer_pl.lightning.ranks import gather, share_buffers
from daformer_pl.core.metrics import Confusion, scores
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.models.tiling import segment
from daformer_pl.core.optim import Schedule, build_optimizer, set_rate
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.runtime import DTYPES
from daformer_pl.core.tensors import derive_seed, to_unit_range
from daformer_pl.uda.method import Method
from daformer_pl.uda.pseudo_labels import PseudoLabeller
from daformer_pl.uda.teacher import Frozen
from daformer_pl.uda.views import Inputs


class DAFormerModule(pl.LightningModule):
    """Trains `network` by `method`, and stops the Trainer at the end of `schedule`.

    reference: the encoder that features are held near; by default a copy of the student's as it is now.
    pool_ranks: q and the number of FD cells are taken over the batches of all ranks.
    After a validation, `scores` and `confusions` hold the results of each set by its name.
    """

    def __init__(
        self,
        network: Segmentor,
        labels: LabelSet,
        preprocessing: Preprocessing,
        method: Method | None = None,
        schedule: Schedule | None = None,
        seed: int = 0,
        reference: nn.Module | None = None,
        pool_ranks: bool = False,
    ) -> None:
        super().__init__()
        built = network.architecture
        if (built.classes, built.bands) != (len(labels), preprocessing.bands):
            raise UserError(
                f"The network has {built.classes} classes and {built.bands} bands, "
                f"but the data has {len(labels)} and {preprocessing.bands}."
            )
        self.automatic_optimization = False  # one backward per pass frees each graph before the next is built
        self.network, self.labels, self.preprocessing, self.seed = network, labels, preprocessing, seed
        self.method, self.schedule = method or Method(), schedule or Schedule()
        network.encoder.freeze(self.schedule.frozen_blocks)
        self.reference = Frozen(reference or network.encoder) if self.method.needs_reference(labels) else None
        self_training = self.method.self_training
        self.labeller = PseudoLabeller(network, self_training, len(labels), pool_ranks) if self_training else None
        self.passes = self.method.passes(labels, self.reference, pool_ranks)
        self.guard = FiniteGuard()
        self.data_config: dict[str, Any] | None = None  # kept in checkpoints, for `evaluate`
        self.confusions: dict[str, Tensor] = {}
        self.scores: dict[str, dict[str, Any]] = {}

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batches: list[TrainingBatch], batch_index: int) -> dict[str, Any]:
        """One optimiser step, over `schedule.accumulate` batches."""
        step, optimizer = self.global_step, self._optimizer
        torch.manual_seed(derive_seed(self.seed, self.global_rank, step))
        set_rate(optimizer, self.schedule.rate_at(step))
        if self.labeller:
            self.labeller.teacher.follow(self.network, step)

        losses: dict[str, Any] = defaultdict(float)
        views, passes_left = {}, len(batches) * len(self.passes)
        for batch in batches:
            inputs = self._inputs(batch)
            for pass_name, student_pass in self.passes.items():
                views[pass_name] = view = student_pass.view(inputs)
                values = student_pass.losses(pass_name, self.network.training_pass(view.images), view)
                values = {name: value / len(batches) for name, value in values.items()}
                passes_left -= 1
                self._backward(sum(values.values()), sync=passes_left == 0)
                for name, value in values.items():
                    losses[name] += value.detach()

        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        self.guard.observe(losses, step + 1)
        return {"losses": dict(losses), "inputs": inputs, "views": views}

    @property
    def _optimizer(self) -> Any:
        return self.optimizers()

    def _inputs(self, batch: TrainingBatch) -> Inputs:
        def on_device(crops: Crops) -> Crops:
            images = torch.where(crops.regions[:, None] == PADDING, self.network.mean, to_unit_range(crops.images))
            return Crops(images, crops.labels.long(), crops.regions)

        inputs = Inputs(on_device(batch.source), self.network.mean)
        if self.labeller is None:
            return inputs
        assert batch.target is not None
        target = on_device(batch.target)
        return inputs._replace(target=target, pseudo=self.labeller(target))

    def _backward(self, loss: Any, sync: bool) -> None:
        strategy = self.trainer.strategy
        hold = strategy.block_backward_sync() if isinstance(strategy, ParallelStrategy) and not sync else nullcontext()
        with hold, torch.autocast(self.device.type, enabled=False):
            self.manual_backward(loss)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # With fp16 the fused step unscales the gradients itself, too late for clipping.
        fused = not (self.schedule.clip and self.trainer.scaler)
        return build_optimizer(self.network.trainables(self.schedule), self.schedule, fused)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.schedule.clip:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.schedule.clip)

    def configure_callbacks(self) -> list[pl.Callback]:
        return [Monitor(), LoaderTeardown(), *([PseudoLabelHealth()] if self.labeller else [])]

    def on_train_start(self) -> None:
        self.train()
        # Gradients keep their place: that spares the heap, and CUDA graphs would overwrite ones that they own.
        for parameter in self.network.parameters():
            if parameter.requires_grad and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        if self.labeller:
            self.labeller.policy.expect(getattr(self.trainer.datamodule, "source_shares", None))  # type: ignore[attr-defined]
        if self.reference:
            self.reference.cast_for_autocast(DTYPES.get(self.trainer.precision, torch.float32))

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step >= self.schedule.steps:
            self.trainer.should_stop = True  # which also has Lightning validate the last step

    def on_train_end(self) -> None:
        self.guard.check()
        share_buffers(self.network)

    def on_validation_model_zero_grad(self) -> None:
        """The gradients keep their place here too."""

    def on_validation_start(self) -> None:
        self.guard.check()
        share_buffers(self.network)
        self._counts: dict[str, Confusion] = {}

    def validation_step(self, batch: ValidationImage, batch_index: int) -> Tensor | None:
        if batch.filler:
            return None
        size = batch.mask.shape[1], batch.mask.shape[2]
        tile, overlap = self.preprocessing.tile, self.preprocessing.overlap
        predicted = segment(self.network, batch.image, size, tile, overlap, grid=self.network.grid).classes
        if batch.set_name not in self._counts:
            self._counts[batch.set_name] = Confusion(len(self.labels)).to(self.device)
        self._counts[batch.set_name].update(predicted, batch.mask)
        return predicted

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        totals: Any = Counter()
        for confusions in gather({name: counts.compute().cpu() for name, counts in self._counts.items()}):
            totals.update(confusions)
        order: Any = getattr(self.trainer.datamodule, "validation_names", totals)  # type: ignore[attr-defined]
        self.confusions = {name: totals[name] for name in order if name in totals}
        self.scores = {name: scores(matrix.numpy(), self.labels) for name, matrix in self.confusions.items()}
        self.log("val/miou", next(iter(self.scores.values()))["miou"] or 0.0, logger=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.guard.check(self.network)
        checkpoint[CARD_KEY] = Card(
            architecture=self.network.architecture,
            labels=self.labels,
            preprocessing=self.preprocessing,
            step=self.global_step,
            data=self.data_config,
        ).model_dump()
