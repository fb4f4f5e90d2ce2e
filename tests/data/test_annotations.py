"""Labels as labelling tools export them."""

import base64
import io
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import LABELS, TINY_NETWORK, load_json, save, scene
from PIL import Image
from pycocotools import mask as coco_mask

from daformer_pl import ImageSet, LabelSet, Predictor, Preprocessing, UserError
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.classes import named_classes
from daformer_pl.data.reading import Reader
from daformer_pl.data.survey import Survey

SIZE = HEIGHT, WIDTH = 48, 64
CLASSES = ("background", "roof", "tree")
ROOF, TREE = [[4, 4], [40, 6], [30, 30], [6, 26]], [[24, 20], [60, 24], [44, 46]]
SCENES = {"a": [("roof", ROOF), ("tree", TREE)], "b b": [("tree", ROOF)], "empty": []}


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def square(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def filled(shapes):
    mask = np.zeros(SIZE, np.uint8)
    for label, points in shapes:
        cv2.fillPoly(mask, [np.array(points)], CLASSES.index(label))
    return mask


def coco(scenes=SCENES, outline=lambda points: [np.ravel(points).tolist()], path="labels/all.json"):
    numbers = {"tree": 3, "roof": 7}
    content = {
        "categories": [{"id": number, "name": name} for name, number in numbers.items()],
        "images": [
            {"id": index, "file_name": f"{name}.png", "height": HEIGHT, "width": WIDTH}
            for index, name in enumerate(scenes)
        ],
        "annotations": [
            {"image_id": index, "category_id": numbers[label], "segmentation": outline(points), "iscrowd": index}
            for index, shapes in enumerate(scenes.values())
            for label, points in shapes
        ],
    }
    write(path, content)
    return content


def packed_runs(points):
    runs = coco_mask.encode(np.asfortranarray(filled([("roof", points)])))
    return runs | {"counts": runs["counts"].decode()}


def plain_runs(points):
    changes = np.flatnonzero(np.diff(filled([("roof", points)]).ravel("F"), prepend=0))
    return {"size": SIZE, "counts": np.diff(changes, prepend=0, append=HEIGHT * WIDTH).tolist()}


def labelme(scenes=SCENES, folder="labels", **changes):
    for name, shapes in scenes.items():
        entries = [each if isinstance(each, dict) else {"label": each[0], "points": each[1]} for each in shapes]
        about = {"imagePath": f"..\\elsewhere\\{Path(name).name}.png", "imageHeight": HEIGHT, "imageWidth": WIDTH}
        write(f"{folder}/{name}.json", {"shapes": entries, **about, **changes})


def yolo(scenes=SCENES):
    write("data.yaml", "names:\n  0: tree\n  1: roof\n")
    for name, shapes in scenes.items():
        rows = [[int(label == "roof"), *np.divide(points, (WIDTH, HEIGHT)).ravel()] for label, points in shapes]
        write(f"labels/{name}.txt", "".join(" ".join(map(str, row)) + "\r\n" for row in rows))


def brush_runs(points):
    """One run for each value, each with a length of 16 bits."""
    values = (filled([("roof", points)]) * 255).repeat(4)
    starts = np.flatnonzero(np.diff(values.astype(int), prepend=-1))
    runs = zip(np.diff(starts, append=len(values)), values[starts], strict=True)
    bits = f"{len(values):032b}{7:05b}{'1111' * 4}" + "".join(
        f"100{count - 1:016b}{value:08b}" for count, value in runs
    )
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def label_studio(region=lambda label, points: {"rle": brush_runs(points), "brushlabels": [label]}):
    size = {"original_height": HEIGHT, "original_width": WIDTH}
    tasks = [
        {
            "id": number,
            "data": {"image": f"/data/upload/2/68e4cac7-{name.replace(' ', '_')}.png"},
            "annotations": [
                {"id": 9, "result": [size | {"value": region(*shape)} for shape in shapes]},
                {"id": 3, "result": [size | {"value": region("roof", TREE)}]},
            ],
        }
        for number, (name, shapes) in enumerate(SCENES.items(), 11)
    ]
    write("labels/project.json", [*tasks, {"id": 20, "data": {"image": "unlisted.png"}, "annotations": []}])


def percent_polygon(label, points):
    return {"points": np.divide(points, (WIDTH / 100, HEIGHT / 100)).tolist(), "polygonlabels": [label]}


def brush_files(with_names=True):
    for number, shapes in enumerate(SCENES.values(), 11):
        for label, points in shapes:
            save(f"labels/task-{number}-annotation-9-by-1-tag-{label}-0.png", filled([("roof", points)]) * 255)
    save("labels/task-11-annotation-3-by-1-tag-roof-0.png", np.full(SIZE, 255, np.uint8))
    if with_names:
        rows = [{"id": key, "annotation_id": 9, "image": f"/data/{name}.png"} for key, name in enumerate(SCENES, 11)]
        write("labels/project.json", rows)


@pytest.fixture(autouse=True)
def images():
    for seed, name in enumerate([*SCENES, "unlisted"]):
        save(f"images/{name}.png", scene(seed, SIZE)[0])


def read(masks="labels", classes=CLASSES, images="images", **options):
    labels = LabelSet(names=classes)
    survey = Survey.take(labels, [], [], [ImageSet(images=images, masks=masks, **options)])
    survey.require_sound()
    reader = Reader(survey.validation[0], labels, Preprocessing(), ArrayCache(1))
    return {pair.name.rpartition(".")[0]: reader.mask(index) for index, pair in enumerate(reader.inventory.pairs)}


def assert_scenes(found):
    assert found.keys() == SCENES.keys()
    for name, shapes in SCENES.items():
        expected = filled(shapes)
        inner = cv2.morphologyEx(expected, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
        np.testing.assert_array_equal(found[name][inner], expected[inner])


WRITERS = {
    "coco": coco,
    "coco runs": lambda: coco(outline=plain_runs),
    "coco packed runs": lambda: coco(outline=packed_runs),
    "labelme": labelme,
    "yolo": yolo,
    "label studio brush": label_studio,
    "label studio polygons": lambda: label_studio(percent_polygon),
    "label studio files": brush_files,
}


@pytest.mark.parametrize("tool", WRITERS)
def test_every_tool_gives_the_same_masks_by_name_and_only_for_listed_images(tool):
    WRITERS[tool]()
    assert_scenes(read())
    assert set(named_classes([ImageSet(images="images", masks="labels")], [])) == set(CLASSES)
    shutil.copytree("labels", "images", dirs_exist_ok=True)
    assert_scenes(read("images"))
    assert_scenes(read("images", images="images/*.png"))


def test_exports_are_read_in_zips_and_with_windows_encodings():
    content = coco()
    yolo()
    Path("labels/all.json").write_text(json.dumps(content), "utf-16")
    Path("labels/a.txt").write_text(Path("labels/a.txt").read_text(), "utf-8-sig")
    archive = shutil.make_archive(str(Path.cwd()), "zip")
    assert_scenes(read(f"{archive}/labels/all.json", images=f"{archive}/images"))
    assert_scenes(read(f"{archive}/labels/*.txt"))


def test_mask_images_beside_their_polygons_are_read_as_before():
    labelme()
    for name in [*SCENES, "unlisted"]:
        save(f"labels/{name}.png", np.full(SIZE, 2, np.uint8))
    assert all((mask == 2).all() for mask in read().values())


def test_labelmes_area_shapes():
    patch = io.BytesIO()
    Image.fromarray(np.triu(np.ones((6, 6), np.uint8))).save(patch, "png")
    shapes = [
        {"shape_type": "rectangle", "points": [[10, 12], [2, 2]]},
        {"shape_type": "circle", "points": [[30, 30], [36, 38]]},
        {"shape_type": "mask", "points": [[60, 0], [65, 5]], "mask": base64.b64encode(patch.getvalue()).decode()},
        {"shape_type": "oriented_rectangle", "points": square(50, 40, 70, 60), "label": "__ignore__"},
        {"shape_type": "linestrip", "points": TREE},
    ]
    labelme({"a": [{"label": "roof"} | shape for shape in shapes]})
    rows, columns = np.indices(SIZE) + 0.5
    expected = (np.hypot(rows - 30, columns - 30) < 10).astype(np.uint8)
    expected[2:12, 2:10], expected[:6, 60:], expected[40:, 50:] = 1, np.triu(np.ones((6, 4))), 255
    rim = np.abs(np.hypot(rows - 30, columns - 30) - 10) < 0.3
    np.testing.assert_array_equal(read()["a"][~rim], expected[~rim])


def test_label_studio_turns_a_rectangle_about_its_first_corner():
    region = {"x": 50, "y": 25, "width": 25, "height": 12.5, "rotation": 90, "rectanglelabels": ["roof"]}
    label_studio(lambda *_: region)
    expected = np.zeros(SIZE)
    expected[12:28, 26:32] = 1
    np.testing.assert_array_equal(read()["a"], expected)


@pytest.mark.parametrize("tool", [coco, labelme, yolo])
def test_later_shapes_cover_earlier_ones_but_never_hide_them(tool):
    tool({"a": [("tree", square(8, 8, 12, 12)), ("tree", square(20, 20, 40, 40)), ("roof", square(0, 0, 32, 32))]})
    mask = read()["a"]
    assert (mask[10, 10], mask[24, 24], mask[36, 36], mask[2, 2]) == (2, 1, 2, 1)


def test_a_box_without_an_outline_is_unlabelled_and_boxes_alone_are_refused():
    yolo()
    write("labels/a.txt", Path("labels/a.txt").read_text() + "0 0.25 0.5 0.5 1")
    mask = read()["a"]
    assert (mask[10, 10], mask[44, 2], mask[2, 60]) == (1, 255, 0)
    write("labels/a.txt", "0 0.25 0.5 0.5 1")
    Path("labels/b b.txt").unlink()
    with pytest.raises(UserError, match="boxes for detection"):
        read()


def test_what_no_shape_covers():
    labelme({"a": SCENES["a"]})
    assert read(classes=("roof", "tree", "Background"))["a"][0, 0] == 2
    assert read(classes=("ground", "roof", "tree"))["a"][0, 0] == 0
    with pytest.raises(UserError, match=r"a\.json has pixels that no shape covers"):
        read(classes=("roof", "tree"))
    assert read(classes=("roof", "tree"), background="ignore")["a"][0, 0] == 255
    labelme({"a": [("roof", square(1, 1, 64, 48))]})
    assert read(classes=("roof", "tree"))["a"][0, 0] == 255


def test_labels_are_renamed_and_classes_keep_the_exports_order():
    content = coco()
    heading = {"id": 0, "name": "my-project", "supercategory": "none"}
    categories = [heading, *(each | {"supercategory": "my-project"} for each in content["categories"])]
    write("labels/all.json", content | {"categories": categories})
    folders = {"images": "images", "masks": "labels"}
    assert named_classes([ImageSet(**folders)], []) == ["background", "tree", "roof"]
    rename = {"roof": "house", "other": "background"}
    assert named_classes([ImageSet(**folders, rename=rename)], []) == ["background", "house"]
    mask = read(classes=("background", "house"), rename=rename)["a"]
    assert (mask[10, 10], mask[30, 44]) == (1, 0)
    with pytest.raises(UserError, match="numbers, not names"):
        named_classes([ImageSet(**folders)], [ImageSet(images="images", masks="images")])


def test_images_of_one_name_in_several_folders_get_their_own_labels():
    for name in ("train/1", "train/2", "val/1", "val/2"):
        save(f"split/{name}.png", scene(0, SIZE)[0])
    yolo({"train/1": [("roof", ROOF)], "train/2": [("roof", ROOF)], "val/1": [("tree", ROOF)]})
    assert {name: mask.max() for name, mask in read(images="split").items()} == {"train/1": 1, "train/2": 1, "val/1": 2}
    assert {name: mask.max() for name, mask in read(images="split/val").items()} == {"1": 2}
    coco({"1": []}, path="flat.json")
    with pytest.raises(UserError, match="fit both"):
        read("flat.json", images="split")
    save("split/1.png", scene(0, SIZE)[0])
    assert list(read("flat.json", images="split")) == ["1"]


def test_edits_are_seen_through_the_caches():
    yolo()
    assert read()["b b"].max() == 2
    write("data.yaml", "names: [roof, tree]")
    assert read()["b b"].max() == 1


def test_shapes_lie_on_a_turned_photograph_as_its_tool_showed_it():
    exif = Image.Exif()
    exif[274] = 3
    save("turned/a.jpg", scene(0, SIZE)[0], exif=exif)
    labelme()
    np.testing.assert_array_equal(read(images="turned")["a"], read()["a"])
    coco(path="all.json")
    with pytest.raises(UserError, match="mask_orientation"):
        read("all.json", images="turned")
    np.testing.assert_array_equal(
        read("all.json", images="turned", mask_orientation="stored")["a"], read()["a"][::-1, ::-1]
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: labelme({"a": [("rof", ROOF)]}), r"a\.json has the unknown class 'rof'"),
        (lambda: labelme(imageWidth=10**9), r"a\.json has labels for 1000000000×48, but its image \S*a\.png is 64×48"),
        (lambda: (labelme(), write("labels/a.json", '{"shapes": [')), r"a\.json cannot be read as JSON"),
        (lambda: labelme({"a": [{"label": "roof"}]}), r"a\.json cannot be read .*'points' is missing"),
        (lambda: labelme({"a": [("roof", square(0, 0, 1e12, 5))]}), r"a\.json .* far outside"),
        (lambda: labelme({"other": []}), "labels none of the images"),
        (lambda: (labelme(), coco()), "is labelled twice"),
        (lambda: coco(outline=lambda _: {"size": SIZE, "counts": [5, 5]}), r"all\.json .* do not add up"),
        (lambda: coco(outline=lambda _: {"size": [9, 9], "counts": [81]}), r"all\.json .*a mask is 9×9"),
        (lambda: (yolo(), write("labels/a.txt", "2 0 0 1 1 0 1")), r"a\.txt has the class number 2"),
        (lambda: (yolo(), write("labels/a.txt", "0 0 0 40 40 0 40")), r"a\.txt .* from 0 to 1"),
        (lambda: (yolo(), Path("data.yaml").unlink()), "nothing names their classes"),
        (lambda: brush_files(with_names=False), "Export the project as JSON"),
        (lambda: write("labels/notes.json", {}), "There are no labels"),
    ],
)
def test_faults_are_named_with_their_files(spoil, message):
    spoil()
    with pytest.raises(UserError, match=message):
        read()


def test_the_commands_take_polygons_in_every_role_without_classes(run):
    for seed, name in enumerate(["few/a", "few/c", "val/a"], 10):
        save(f"{name}.png", scene(seed, SIZE)[0])
    coco(path="all.json")
    labelme({"a": SCENES["a"]}, "corrected")
    yolo({"a": SCENES["a"]})
    sets = {"source": ("images", "all.json"), "labelled_target": ("few", "corrected"), "val": ("val", "labels")}
    data = [f"data.{role}.{key}" for role, at in sets.items() for key in (f"images={at[0]}", f"masks={at[1]}")]
    common = ["experiment=folders", *data, "data.target.images=few", *TINY_NETWORK, "trainer.accelerator=cpu"]
    assert "No problems" in run("check", *common, "run_dir=checked")
    run("train", *common, "schedule.steps=2", "schedule.warmup=0", "run_dir=run")
    assert load_json("run/run.json")["classes"] == ["background", "tree", "roof"]
    run("evaluate", "checkpoint=run", "output=scored", "data.val.images=val", "data.val.masks=corrected")
    scores = [load_json(f"{folder}/metrics.json") for folder in ("run", "scored")]
    assert scores[0]["iou"] == scores[1]["iou"]
    oracle = "regime=oracle", "data.target.images=few", "data.target.masks=corrected", "run_dir=oracle"
    assert "background, roof, tree" in run("check", "experiment=folders", *TINY_NETWORK, *oracle)


@pytest.mark.parametrize("draft", ["labelme", "coco.json"])
def test_the_drafts_of_suggest_read_back_as_the_models_masks(run, trained, draft):
    for seed, name in enumerate(["a.png", "sub/a.png", "sub/b.png", "c.png"], 50):
        save(f"target/{name}", scene(seed)[0])
    run("suggest", f"checkpoint={trained}", "input=target", "count=3", "output=out")
    predictor = Predictor.load(trained)
    for folder in ("target", "out/images"):
        masks = read(f"out/{draft}", LABELS.names, folder)
        assert len(masks) == 3
        assert all((mask == predictor(f"target/{name}.png")).mean() > 0.97 for name, mask in masks.items())
