"""What users of Lightning expect to work."""

import random

import numpy as np
import pytest
import torch
from helpers import LABELS, assert_same_bits, quiet_trainer, scene, tiny_data, tiny_module
from pytorch_lightning.trainer.connectors.data_connector import warning_cache
from torch import nn
from torch.utils.data import DataLoader, Dataset

from daformer_pl import (
    DAFormerModule,
    DatasetsDataModule,
    LabelSet,
    Method,
    Predictor,
    Schedule,
    Stage,
    Supervised,
    Supervision,
    UserError,
)

PLAIN_LABELS = LabelSet(names=LABELS.names)


class Scenes(Dataset):
    def __init__(self, first, form=lambda image, mask: (image, mask), flips=False):
        self.first, self.form, self.flips = first, form, flips

    def __len__(self):
        return 6

    def __getitem__(self, index):
        image, mask = map(torch.from_numpy, scene(self.first + index, (32, 40)))
        if self.flips and random.random() + np.random.rand() + torch.rand(()) > 1.5:
            image, mask = image.flip(1), mask.flip(1)
        return self.form(image.permute(2, 0, 1) / 255, mask.long())


def own_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 3, 1))


def own_module(steps=40, **options):
    return DAFormerModule(own_network(), PLAIN_LABELS, schedule=Schedule(steps=steps, rate=0.05, warmup=0), **options)


def test_a_loaded_module_is_whole_and_validates_and_predicts_as_before(folders):
    data, trainer = tiny_data(folders), quiet_trainer()
    module = tiny_module(data, Method(self_training={"policy": "aligned"}, masked_consistency={"weight": 2}))
    trainer.fit(module, data)
    trainer.save_checkpoint("own.ckpt")
    loaded = DAFormerModule.load_from_checkpoint("own.ckpt")
    assert_same_bits(loaded.state_dict(), module.state_dict())
    assert (loaded.chosen, loaded.schedule, loaded.preprocessing) == (
        module.chosen,
        module.schedule,
        module.preprocessing,
    )
    assert quiet_trainer().validate(loaded, data, verbose=False) == [{"val/miou": trainer.callback_metrics["val/miou"]}]
    predictor = Predictor.load("own.ckpt", precision="32")
    for index, mask in enumerate(quiet_trainer().predict(loaded, data)):
        assert np.array_equal(mask[0], predictor(folders / f"target/images/{index}.png"))
    assert index == 2


@pytest.mark.parametrize("through", ["data module", "loaders"])
def test_own_datasets_train_an_own_network(through):
    source, validation = Scenes(0), Scenes(200, lambda image, mask: {"image": (image * 255).byte(), "mask": mask[None]})
    target, module, trainer = Scenes(100, lambda image, _: image), own_module(), quiet_trainer()
    if through == "loaders":
        trainer.fit(
            module, {"source": DataLoader(source, 2), "target": DataLoader(target, 2)}, DataLoader(validation, 4)
        )
    else:
        trainer.fit(module, DatasetsDataModule(PLAIN_LABELS, source, target, validation))
    assert trainer.global_step == 40 and module.scores["val"]["miou"] > 95
    assert module.confusions["val"].sum() == 6 * 32 * 40

    trainer.save_checkpoint("own.ckpt")
    loaded = DAFormerModule.load_from_checkpoint("own.ckpt", network=own_network())
    predicted = torch.cat(quiet_trainer().predict(loaded, DataLoader(target, 4)))
    assert (predicted == torch.stack([Scenes(100)[index][1] for index in range(6)])).float().mean() > 0.97
    with pytest.raises(UserError, match="network=…"):
        Predictor.load("own.ckpt")


def test_own_datasets_with_random_transforms_resume_to_the_same_bits():
    def fit(checkpoint=None, **options):
        data = DatasetsDataModule(PLAIN_LABELS, Scenes(0, flips=True), Scenes(100, flips=True))
        (trainer := quiet_trainer(**options)).fit(own_module(6), data, ckpt_path=checkpoint)
        return trainer

    fit(max_steps=3).save_checkpoint("half.ckpt")
    assert_same_bits(fit("half.ckpt").lightning_module.state_dict(), fit().lightning_module.state_dict())


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda image, mask: (image * 255, mask), "floats in"),
        (lambda image, mask: ((image - 0.45) / 0.22, mask), "normalises them itself"),
        (lambda image, mask: (image.permute(1, 2, 0), mask), "C×H×W"),
        (lambda image, mask: (image, mask * 7), "A mask holds"),
        (lambda image, mask: (image, mask / 255), "A mask holds 0.00"),
        (lambda image, mask: image, "labelled sample"),
        (lambda image, mask: (image[:, :16], mask[:16]), "one shape"),
    ],
)
def test_samples_that_would_be_misread_are_refused(form, message):
    with pytest.raises(UserError, match=message):
        quiet_trainer().fit(own_module(), DatasetsDataModule(PLAIN_LABELS, Scenes(0, form), Scenes(100)))


def test_a_module_without_preprocessing_saves_that_of_its_data(folders):
    data, trainer = tiny_data(folders), quiet_trainer()
    trainer.fit(own_module(1), data)
    trainer.save_checkpoint("own.ckpt")
    assert DAFormerModule.load_from_checkpoint("own.ckpt", network=own_network()).preprocessing == data.preprocessing
    assert data.preprocessing.tile


def test_lightning_has_no_remark_on_the_modules_hooks(recwarn):
    warning_cache.clear()
    quiet_trainer().fit(own_module(1), DatasetsDataModule(PLAIN_LABELS, Scenes(0), Scenes(9)))
    assert not [each for each in recwarn if "overridden" in str(each.message)]


def test_data_that_does_not_suit_the_module_is_refused():
    with pytest.raises(UserError, match="same LabelSet"):
        quiet_trainer().fit(own_module(), DatasetsDataModule(LabelSet(names=LABELS.names[::-1]), Scenes(0), Scenes(9)))
    with pytest.raises(UserError, match="have 1 band"):
        quiet_trainer().predict(own_module(), DataLoader(Scenes(0, lambda image, _: image[:1])))
    with pytest.raises(UserError, match='"source": …'):
        quiet_trainer().fit(own_module(), [DataLoader(Scenes(0)), DataLoader(Scenes(9))])


def losses_of(terms):
    class Mine(Supervised):
        def passes(self):
            return [] if terms is None else [super().passes()[0]._replace(terms=terms)]

    quiet_trainer().fit(module := own_module(1, method=Mine), DataLoader(Scenes(0), 2))
    return module.latest.losses


def test_terms_of_one_name_add_up():
    assert losses_of([Supervision("a"), Supervision("a", 0.0)]) == losses_of([Supervision("a")])


@pytest.mark.parametrize("terms", [None, [], [lambda *_: torch.ones(())], [lambda *_: {"a": torch.ones(2)}]])
def test_a_method_that_gives_no_scalars_is_told_so(terms):
    with pytest.raises(UserError, match="must return"):
        losses_of(terms)


def test_a_trainer_says_that_it_runs_no_stages(caplog):
    class Staged(Supervised):
        @classmethod
        def stages(cls, settings, schedule):
            return [Stage(name, cls.configured(), schedule) for name in "ab"]

    quiet_trainer().fit(own_module(1, method=Staged), DataLoader(Scenes(0), 2))
    assert "several stages" in caplog.text


def test_the_feature_distance_needs_a_network_that_shows_its_encoder():
    with pytest.raises(UserError, match="need an encoder"):
        DAFormerModule(own_network(), LABELS)
