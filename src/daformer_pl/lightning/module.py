"""The LightningModule: a network, the method that trains it, and the training step."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from daformer_pl.core.batch import PADDING, Crops, Surroundings, TrainingBatch, ValidationImages
from daformer_pl.core.collectives import gather, share_buffers
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.metrics import Confusion, joined, scores
from daformer_pl.core.optim import Schedule, Together, Trainable, build_optimizer, scheduled_groups, set_rate
from daformer_pl.core.options import Config
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.runtime import DTYPES
from daformer_pl.core.tensors import derive_seed, to_unit_range
from daformer_pl.inference.checkpoint import CARD_KEY, Card, Recipe, load_model, migrate
from daformer_pl.lightning import own_data
from daformer_pl.lightning.backward import Backward
from daformer_pl.lightning.base import StepRecord, TrainingModule
from daformer_pl.lightning.callbacks.handover import Handover
from daformer_pl.lightning.callbacks.health import PseudoLabelHealth
from daformer_pl.lightning.callbacks.labelling import StoredLabels
from daformer_pl.lightning.callbacks.monitor import Monitor
from daformer_pl.lightning.guard import FiniteGuard
from daformer_pl.lightning.loading import LoaderTeardown
from daformer_pl.methods.base import Setup
from daformer_pl.methods.choice import MethodChoice, configure
from daformer_pl.models.own import OwnNetwork
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.models.tiling import segment
from daformer_pl.models.weights import load_strictly
from daformer_pl.uda.terms import Losses, summed_by_name
from daformer_pl.uda.views import Inputs

log = logging.getLogger(__name__)


class DAFormerModule(TrainingModule):
    """Trains `network` by `method`, and stops the Trainer at the end of `schedule`.

    network: from `build_segmentor`, or any module from B×C×H×W images in [0, 1] to logits.
    preprocessing: how the saved model is to read images. By default as a `DomainDataModule` that feeds it does.
    method: a name, a `Method`, a subclass of `MethodModule`, or the result of its `configured`. By default, DAFormer.
    reference: the encoder that features are held near, or what loads it; by default a copy of the student's.
    pool_ranks: q and the number of FD cells are taken over the batches of all ranks.
    folder: where the method may store files.
    predecessor: gives the model whose labels the method stores; by default a copy of `network` as training starts.
    After a validation, `scores`, `confusions` and `image_counts` hold the results of each set by its name.
    """

    def __init__(
        self,
        network: nn.Module,
        labels: LabelSet,
        preprocessing: Preprocessing | None = None,
        method: MethodChoice | None = None,
        schedule: Schedule | None = None,
        seed: int = 0,
        reference: nn.Module | Callable[[], nn.Module] | None = None,
        pool_ranks: bool = False,
        folder: Path | None = None,
        predecessor: Callable[[], Segmentor] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, Segmentor):
            network = OwnNetwork(network, len(labels), (preprocessing or Preprocessing()).bands)
        self.network, built = network, network.architecture
        self.preprocessing = preprocessing or Preprocessing(bands=built.bands)
        self.adopts_preprocessing = preprocessing is None
        if (built.classes, built.bands) != (len(labels), self.preprocessing.bands):
            raise UserError(
                f"The network has {built.classes} classes and {built.bands} bands, "
                f"but the data has {len(labels)} and {self.preprocessing.bands}."
            )
        self.automatic_optimization = False  # one backward per pass frees each graph before the next is built
        self.labels, self.seed, self.schedule = labels, seed, schedule or Schedule()
        self.network.encoder.freeze(self.schedule.frozen_blocks)
        for norm in self.network.encoder.batch_norms() if self.schedule.batch_norm != "train" else ():
            norm.requires_grad_(False)
        self.chosen = chosen = configure(method or "daformer")
        pretrained = reference or (None if isinstance(network, OwnNetwork) else network.encoder)
        self.method = chosen.kind(
            chosen.settings, Setup(self.network, labels, self.schedule, pretrained, pool_ranks, folder, predecessor)
        )
        self.guard, self._backward = FiniteGuard(), Backward()
        self.data_config: Config | None = None  # kept in checkpoints, for `evaluate`
        self.symmetries: Sequence[str] = ()  # likewise, for a run that has no source to find them in
        self.confusions, self.image_counts, self.scores = {}, {}, {}

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batches: list[TrainingBatch], batch_index: int) -> dict[str, Losses]:
        """One optimiser step, over `schedule.accumulate` batches."""
        step, optimizer = self.global_step, self.optimizers()
        assert isinstance(optimizer, torch.optim.Optimizer)
        torch.manual_seed(derive_seed(self.seed, self.global_rank, self.run_step))
        set_rate(optimizer, self.schedule.rate_at(step))
        self.method.begin_step(step)

        losses: Losses = defaultdict(lambda: torch.zeros((), device=self.device))
        views, passes = {}, self.method.passes()
        if not passes:
            raise UserError(f"{type(self.method).__name__}.passes() must return at least one StudentPass.")
        for batch in batches:
            inputs = self.method.prepare(self._inputs(batch))
            for each in passes:
                views[each.name] = view = each.view(inputs)
                prediction = (self.network.embedding_pass if each.embeds else self.network.training_pass)(view.images)
                values = summed_by_name([term(prediction, view) for term in each.terms], each.name)
                values = {name: value / len(batches) for name, value in values.items()}
                is_last = batch is batches[-1] and each is passes[-1]
                self._backward(self, torch.stack([*values.values()]).sum(), (each.name, *values), is_last)
                del prediction
                for name, value in values.items():
                    losses[name] += value.detach()

        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        self.guard.observe(losses, self.run_step)
        crops = sum(len(crops.images) for batch in batches for crops in batch if crops)
        self.latest = StepRecord(dict(losses), inputs, views, crops)
        return {"losses": self.latest.losses}

    def _inputs(self, batch: TrainingBatch) -> Inputs:
        def filled(part: Crops | Surroundings) -> Tensor:
            return torch.where(part.regions[:, None] == PADDING, self.network.mean, to_unit_range(part.images))

        def on_device(crops: Crops) -> Crops:
            self._require_bands(crops.images)
            around = crops.surroundings and crops.surroundings._replace(images=filled(crops.surroundings))
            return crops._replace(images=filled(crops), labels=crops.labels.long(), surroundings=around)

        return Inputs(on_device(batch.source), self.network.mean, batch.target and on_device(batch.target))

    def _require_bands(self, images: Tensor) -> None:
        if images.shape[-1] != (bands := self.network.architecture.bands):
            raise UserError(
                f"The images have {images.shape[-1]} band(s), but the network takes {bands}. Set `bands` in its "
                "Architecture or, for a network of your own, in the module's Preprocessing."
            )

    def on_before_batch_transfer(self, batch: object, dataloader_idx: int) -> object:
        if isinstance(batch, UserError):  # a loader worker's
            raise batch
        if self.trainer.training:
            return own_data.training_batches(batch, self.needs, self.labels)
        if self.trainer.predicting:
            return own_data.images_to_predict(batch)
        return own_data.validation_images(batch, self.labels, f"val {dataloader_idx}" if dataloader_idx else "val")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        others = self.method.optimizers()
        taken = {parameter for each in others for group in each.param_groups for parameter in group["params"]}
        own = [each for each in self.method.parameters() if each.requires_grad and each not in taken]
        trainables = [
            *self.network.trainables(self.schedule),
            *(Trainable(p, self.schedule.decoder_factor, True) for p in own),
        ]
        # With fp16 the fused step unscales the gradients itself, too late for clipping.
        main = build_optimizer(trainables, self.schedule, fused=not (self.schedule.clip and self.trainer.scaler))
        return Together([main, *others]) if others else main

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.schedule.clip:
            scheduled = [p for group in scheduled_groups(optimizer) for p in group["params"]]
            nn.utils.clip_grad_norm_(scheduled, self.schedule.clip)

    def configure_callbacks(self) -> list[pl.Callback]:
        return [Handover(), StoredLabels(), Monitor(), LoaderTeardown(), PseudoLabelHealth()]

    def on_train_start(self) -> None:
        kind, is_stage_of_a_run = self.chosen.kind, self.method.setup.folder is not None
        if not is_stage_of_a_run and len(kind.stages(self.chosen.settings, self.schedule)) > 1:
            log.warning("%s has several stages, which only the train command goes through.", kind.__name__)
        self.train()
        for norm in self.network.encoder.batch_norms() if self.schedule.batch_norm == "frozen" else ():
            norm.eval()
        # Gradients keep their place: that spares the heap, and replayed passes add into them.
        for parameter in self.parameters():
            if parameter.requires_grad and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        self.method.begin(self.source_shares, DTYPES.get(self.trainer.precision, torch.float32))

    def on_train_batch_end(self, *_: object) -> None:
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

    def _segment(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        self._require_bands(images)
        how = self.preprocessing
        return segment(self.network, images, size, how.tile, how.overlap, grid=self.network.grid).classes

    def validation_step(self, batch: ValidationImages, batch_index: int, dataloader_idx: int = 0) -> Tensor | None:
        if batch.filler:
            return None
        predicted = self._segment(batch.images, (batch.masks.shape[1], batch.masks.shape[2]))
        if batch.set_name not in self._counts:
            self._counts[batch.set_name] = Confusion(len(self.labels)).to(self.device)
        self._counts[batch.set_name].update(predicted, batch.masks, self.place_of(batch_index))
        return predicted

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        ranks = gather({name: counts.counts() for name, counts in self._counts.items()})
        found = dict.fromkeys(name for counts in ranks for name in counts)
        names = [name for name in self.set_names or found if name in found]
        self.confusions, self.image_counts, self.scores = {}, {}, {}
        for name in names:
            matrix, images = joined([each[name] for each in ranks if name in each])
            self.confusions[name], self.image_counts[name] = matrix, images
            self.scores[name] = scores(matrix.numpy(), self.labels, images)
        # `Monitor` logs it at the run's step, but `trainer.validate` returns only what is meant for the loggers.
        is_returned = self.trainer.state.fn == "validate" and self.method.setup.folder is None  # a user's Trainer
        self.log("val/miou", self.scores[names[0]]["miou"] or 0.0, logger=None if is_returned else False)

    def predict_step(self, batch: own_data.ImagesToPredict, batch_index: int = 0, dataloader_idx: int = 0) -> Tensor:
        """B×H×W class ids, and 255 where an image has no data."""
        classes = self._segment(batch.images, (batch.size[0], batch.size[1]))
        return classes if batch.real is None else classes.where(batch.real, IGNORE)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.guard.check(self.network)
        settings = self.chosen.settings.model_dump(mode="json")
        checkpoint[CARD_KEY] = Card(
            architecture=self.network.architecture,
            labels=self.labels,
            preprocessing=self.preprocessing,
            step=self.run_step,
            data=self.data_config,
            symmetries=tuple(self.symmetries),  # type: ignore[arg-type]
            recipe=Recipe(method=self.chosen.name, loss=settings, schedule=self.schedule, seed=self.seed),
        ).model_dump()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: str | torch.device | None = None, **changes: Any
    ) -> Self:
        """The module as it was saved, with `changes` to the constructor's arguments. It runs no code from the file.

        Pass a `network` of your own again. With another `method`, or if the file does not say how it was trained, only
        the student is loaded, with the pretrained encoder that its features were held near.
        """
        for ignored in ("strict", "weights_only", "hparams_file"):  # Lightning's; loading is always strict and safe
            changes.pop(ignored, None)
        model = load_model(checkpoint_path, changes.pop("network", None))
        card, recipe = model.card, model.card.recipe or Recipe()
        saved = configure(recipe.method, recipe.loss) if recipe.method and "method" not in changes else None
        arguments: dict[str, Any] = {"labels": card.labels, "preprocessing": card.preprocessing, "seed": recipe.seed}
        arguments |= {"method": saved or "supervised", "schedule": recipe.schedule, "reference": model.pretrained()}
        module = cls(model.network, **arguments | changes)
        if saved:
            load_strictly(module.method, model.method_state, Path(checkpoint_path))
        module.data_config, module.symmetries = card.data, card.symmetries
        return module.to(map_location or "cpu")
