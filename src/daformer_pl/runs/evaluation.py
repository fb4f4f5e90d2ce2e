"""The `evaluate` command."""

import logging
from pathlib import Path

from omegaconf import OmegaConf
from pydantic import PositiveFloat

from daformer_pl.core.errors import UserError
from daformer_pl.core.keys import is_free
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.options import Config, Options, UserPath
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.core.runtime import tune_allocator
from daformer_pl.data.description import ImageSet
from daformer_pl.data.own_output import require_ours
from daformer_pl.inference.checkpoint import TRAINING_KEY, Card, TrainedModel
from daformer_pl.inference.onnx_network import load_for_prediction
from daformer_pl.inference.predictor import Predictor
from daformer_pl.inference.submission import write_submission
from daformer_pl.lightning.callbacks.pictures import Pictures
from daformer_pl.lightning.callbacks.progress import StepProgress
from daformer_pl.lightning.callbacks.worst import WorstImages
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.reporting.score_sheets import PAGE, SetDetails, Shown, require_own_sheets, write_sheets
from daformer_pl.runs.data_settings import ROLES, DataSettings
from daformer_pl.runs.results import print_scores, save_scores
from daformer_pl.runs.run_data import holdout_digest, require_unseen, run_of
from daformer_pl.runs.settings import TrainerSettings
from daformer_pl.runs.trainer import build_trainer, device_type

log = logging.getLogger(__name__)


class EvaluateSettings(Options):
    checkpoint: UserPath
    output: UserPath
    submission: bool
    scale: PositiveFloat | None
    trainer: TrainerSettings


class Training(Options):
    """What decided the run's own score, besides its data config."""

    train_on: str = "source"
    holdout: str | None = None
    precision: str = "auto"


def _training(card: Card, run: RunFolder | None) -> Training:
    if card.data and TRAINING_KEY in card.data:
        return Training.parse(card.data[TRAINING_KEY])
    if run and run.config_file.exists():  # of an earlier release
        config = run.config()
        return Training(train_on=config["regime"]["train_on"], precision=config["trainer"]["precision"])
    return Training()


def _own_data(config: Config, card: Card) -> Config:
    return config["data"] | {key: value for key, value in (card.data or {}).items() if key != TRAINING_KEY}


def _data_settings(config: Config, given_keys: list[str], card: Card) -> DataSettings:
    """Unless the command chooses other data, its `data.…` overrides apply on top of the checkpoint's own."""
    if card.data is None or {"experiment", "data", "file"} & set(given_keys):
        inherited = {key: value for key, value in card.reading_settings().items() if config["data"][key] is None}
        return DataSettings.parse(config["data"] | inherited, "data")
    data = OmegaConf.create({"data": _own_data(config, card)})
    if {"data.val.images", "data.val.dataset"} & set(given_keys):
        data.data = _own_data(config, card) | card.reading_settings() | {"val": config["data"]["val"]}
    given = OmegaConf.create(config)
    for key in given_keys:
        if key.startswith("data."):
            OmegaConf.update(data, key, OmegaConf.select(given, key), merge=False)
    return DataSettings.parse(OmegaConf.to_container(data.data), "data")


def _scored_sets(data: DataSettings, config: Config, given_keys: list[str], card: Card) -> list[ImageSet]:
    """A folder of the run's own that is merely named again is read as the run read it."""
    sets = data.sets("val")
    given = {key for key in given_keys if key.startswith(("data", "experiment")) and not is_free(key)}
    if "file" not in given_keys and given - {"data.val.split"} == {"data.val.images", "data.val.masks"}:
        own = DataSettings.parse(_own_data(config, card), "data")
        known = {
            _folders(each): each if role == "val" else each.model_copy(update={"match": None, "name": None})
            for role in ROLES
            for each in own.sets(role)
        }
        sets = [known.get(_folders(each), each) for each in sets]
    if data.val.get("split") == "train":
        sets = [each if each.public else each.model_copy(update={"split": "train"}) for each in sets]
    return sets


def _folders(image_set: ImageSet) -> tuple[Path | None, ...]:
    return tuple(path and path.resolve() for path in (image_set.images, image_set.masks))


def _labels(data: DataSettings, card: Card) -> LabelSet:
    """The config's, which may average fewer classes, as SYNTHIA's do."""
    labels = card.labels if data.classes is None else data.labels()
    unnamed = all(name.isdigit() for name in card.labels.names) and len(labels) == len(card.labels)
    if labels.names != card.labels.names and not unnamed:
        raise UserError(f"data.classes differ from the checkpoint's: {', '.join(card.labels.names)}. Leave them out.")
    return labels


def evaluate(config: Config, given_keys: list[str]) -> None:
    settings = EvaluateSettings.parse({key: config[key] for key in EvaluateSettings.model_fields})
    if RunFolder(settings.output).record():
        raise UserError(f"{settings.output} is a training run, whose metrics would be lost. Choose another output.")
    if not settings.submission:
        require_ours(RunFolder(settings.output).metrics_file, b'"network": "student"')
        require_own_sheets(settings.output)
    model = load_for_prediction(settings.checkpoint)
    how = model.card.preprocessing.changed(scale=settings.scale)
    model = model._replace(card=model.card.model_copy(update={"preprocessing": how}))
    training = _training(model.card, run_of(settings.checkpoint))
    if settings.trainer.precision == "auto" and "trainer.precision" not in given_keys:
        settings = settings.model_copy(
            update={"trainer": settings.trainer.model_copy(update={"precision": training.precision})}
        )
    data = _data_settings(config, given_keys, model.card)
    if model.card.architecture.detail and model.card.data is None and "data.scale" not in given_keys:
        data = data.model_copy(update={"scale": 2.0})  # HRDA sees the public sets at twice the usual size
    tune_allocator()
    if settings.submission:
        _submit(settings, model, data)
    else:
        _score(settings, model, data, _scored_sets(data, config, given_keys, model.card), training)


def _score(
    settings: EvaluateSettings, model: TrainedModel, data: DataSettings, validation: list[ImageSet], training: Training
) -> None:
    labels = _labels(data, model.card)
    is_held_out = not validation and training.train_on != "labelled_target"
    source = data.sets(training.train_on) if is_held_out else []  # its held-out part is scored, as in training
    if not validation and not source:
        raise UserError("Name what to score: data.val.images=DIR data.val.masks=DIR, or data.val.dataset=NAME.")
    preprocessing = data.preprocessing(model.card.preprocessing)
    datamodule = DomainDataModule(
        labels,
        source,
        (),
        validation,
        preprocessing=preprocessing,
        workers=data.workers,
        cache_gb=0,
        holdout_megapixels=data.holdout_megapixels,
    )
    if not datamodule.validation_names:
        raise UserError("The source is too small to hold a part out. Pass data.val.images=DIR data.val.masks=DIR.")
    if source and training.holdout and holdout_digest(datamodule.survey) != training.holdout:
        raise UserError(
            f"The files in {source[0].title} are not those that the model was trained on, so its held-out part is not "
            "known. Restore them, or name what to score: data.val.images=DIR data.val.masks=DIR."
        )
    if run := run_of(settings.checkpoint):
        require_unseen(run, datamodule.survey)
    module = DAFormerModule(model.network, labels, datamodule.preprocessing, "supervised")
    worst = WorstImages()
    callbacks = [StepProgress(), Pictures(settings.output / "pictures", every=1), worst]
    trainer = build_trainer(settings.trainer, callbacks=callbacks, logger=False, enable_checkpointing=False)
    trainer.validate(module, datamodule, verbose=False)
    if trainer.is_global_zero:
        metrics = save_scores(RunFolder(settings.output).metrics_file, module, datamodule, model.card.step)
        write_sheets(settings.output, metrics, _details(module, datamodule, worst), labels)
        print_scores(metrics)
        log.info("The worst images are shown in %s, and each one's scores are in images.csv.", settings.output / PAGE)


def _details(module: DAFormerModule, data: DomainDataModule, worst: WorstImages) -> dict[str, SetDetails]:
    names = [pair.name for inventory in data.survey.validation for pair in inventory.pairs]
    return {
        title: SetDetails(
            module.confusions[title].numpy(),
            [pair.name for pair in inventory.pairs],
            module.image_counts[title],
            [Shown(names[each.place], each.miou, *each.example) for each in worst.found.get(title, [])],
        )
        for title, inventory in zip(data.validation_names, data.survey.validation, strict=True)
    }


def _submit(settings: EvaluateSettings, model: TrainedModel, data: DataSettings) -> None:
    if not (sets := data.sets("val")):
        raise UserError("Name the test server with data.val.dataset=cityscapes, acdc or dark_zurich.")
    for image_set in sets:
        test_set = image_set.model_copy(update={"split": "test"})
        preprocessing = data.preprocessing(model.card.preprocessing).changed(resize=test_set.box)
        network = model.network.to(device_type(settings.trainer)).eval()
        predictor = Predictor(network, _labels(data, model.card), preprocessing, settings.trainer.precision)
        path: Path = settings.output / f"{test_set.dataset}_test.zip"
        log.info("Wrote %d images to %s.", write_submission(predictor, test_set, path), path)
