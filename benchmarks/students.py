"""python benchmarks/students.py FOLDER OUTPUT [--seeds 0] [--student OVERRIDE]… [the teachers' train overrides]

On each shift in FOLDER, as shifts.py has them, trains the default model, teaches `preset=edge` from it, and exports the
first in 32 bits and the second in int8. Writes the test mIoU, the size and the latency to OUTPUT/students.md. The same
command continues, and with shifts.py's OUTPUT and overrides it takes that one's adapted runs as teachers. Run it on the
cores that the latency is to hold for. Join a student's override to its option, as in --student=encoder=resnet18.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean, median

import onnx
import torch
from shifts import command, find_shifts, markdown, parsed, score

from daformer_pl.app.cli import quoted
from daformer_pl.core.files import digest
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.data.decoding import read_image
from daformer_pl.data.pairing import list_images
from daformer_pl.inference.onnx_network import start_session

HEADER = (
    "shift",
    "teacher",
    "student",
    "int8",
    "kept, %",
    "teacher, MB",
    "int8, MB",
    "teacher, ms",
    "int8, ms",
    "× as fast",
)
LEAST_SECONDS, LEAST_RUNS = 2, 3


def exported(run: Path, precision: str, shift: Path) -> Path:
    """Even a file that agrees too little is scored."""
    if not (path := run / f"{precision}.onnx").exists():
        command("export", shift, checkpoint=run, output=path, precision=precision, min_agreement=0)
    return path


def shipped_score(path: Path, shift: Path) -> float:
    folder = RunFolder(path.with_suffix(".scores"))
    if not folder.metrics():
        command("evaluate", shift, checkpoint=path, output=folder.path, file="shift.yaml")
    return folder.metrics()["miou"]


def milliseconds(path: Path, shift: Path) -> float:
    """Of the whole graph, on the first test image."""
    pixels = read_image(next(iter(list_images(shift / "test/images").values())))
    image = torch.atleast_3d(torch.tensor(pixels))
    image = image[..., :1].expand(-1, -1, 3) if image.shape[2] < 3 else image  # grey, with or without alpha
    session, feed = start_session(onnx.load(path)), {"image": image.permute(2, 0, 1)[None].float().contiguous().numpy()}
    feed["image"] = feed["image"][:, : session.get_inputs()[0].shape[1]]  # colour may have alpha too
    seconds: list[float] = []
    while len(seconds) < LEAST_RUNS or sum(seconds) < LEAST_SECONDS:
        started = time.perf_counter()
        session.run(["classes"], feed)
        seconds.append(time.perf_counter() - started)
    return 1000 * median(seconds)


def measured(shift: Path, seed: int, output: Path, overrides: list[str], student: list[str]) -> list[float]:
    teacher, name = output / shift.name / f"uda-{seed}", f"student-{digest(student)[:6]}" if student else "student"
    scores = [score(shift, "uda", seed, output, overrides)]
    scores.append(score(shift, "uda", seed, output, ["preset=edge", f"teacher={quoted(teacher)}", *student], name))
    folder = RunFolder(output / shift.name / f"{name}-{seed}")
    files = exported(teacher, "32", shift), exported(folder.path, "int8", shift)
    shipped, (slow, fast) = shipped_score(files[1], shift), (milliseconds(path, shift) for path in files)
    sizes = [path.stat().st_size / 1e6 for path in files]
    history = folder.history()
    minutes = fmean(row["train/seconds_per_step"] for row in history if "train/rate" in row) * history[-1]["step"] / 60
    return [*scores, shipped, 100 * shipped / scores[0], *sizes, slow, fast, slow / fast, minutes]


def table(rows: dict[str, list[list[float]]]) -> str:
    """Means over the seeds."""
    means = {shift: list(map(fmean, zip(*seeds, strict=True))) for shift, seeds in rows.items()}
    means["mean"] = list(map(fmean, zip(*means.values(), strict=True)))
    lines = [[shift, *(f"{value:.1f}" for value in values)] for shift, values in means.items()]
    return markdown([[*HEADER, "minutes to train"], *lines])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--student", action="append", default=[])
    arguments, overrides = parsed(parser)
    output, rows = arguments.output.resolve(), {}
    for seed in arguments.seeds:
        for shift in find_shifts(arguments.folder):
            rows.setdefault(shift.name, []).append(measured(shift, seed, output, overrides, arguments.student))
            (output / "students.md").write_text(table(rows))
    print(table(rows))


if __name__ == "__main__":
    main()
