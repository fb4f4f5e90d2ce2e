"""python benchmarks/suggestions.py FOLDER OUTPUT [--seeds 0 1 2] [--count 5] [--regime uda] [train overrides]

On each shift in FOLDER, as shifts.py has them, trains with a few labelled target images: those that `suggest` picks
with the source-only model, and random ones. Their masks come from target/masks. Writes OUTPUT/suggestions.md. The
same command continues, and with shifts.py's OUTPUT and overrides it uses that one's source-only and oracle runs.
"""

import argparse
import random
import shutil
from pathlib import Path
from statistics import fmean

from shifts import command, find_shifts, markdown, parsed, score

from daformer_pl import ImageSet
from daformer_pl.app.cli import quoted
from daformer_pl.data.pairing import Pair, find_pairs
from daformer_pl.reporting.runs import spread

KINDS = "source-only", "random", "suggested", "oracle"
LEAST_GAP = 5  # mIoU; a share of a smaller one is noise


def picks(shift: Path, runs: Path, seed: int, count: int) -> dict[str, list[Pair]]:
    target = ImageSet(images=shift / "target/images", masks=shift / "target/masks")
    pairs = {str(pair.image): pair for pair in find_pairs(target, True, [])}
    drafts = runs / f"drafts-{count}-{seed}"
    if not (drafts / "suggested.txt").exists():  # which is written last
        shutil.rmtree(drafts, ignore_errors=True)
        model = runs / f"source_only-{seed}"
        command("suggest", shift, checkpoint=model, input=target.images, output=drafts, count=count)
    suggested = [pairs[line] for line in (drafts / "suggested.txt").read_text().splitlines()]
    return {"suggested": suggested, "random": random.Random(seed).sample(list(pairs.values()), count)}


def labelled(pairs: list[Pair], folder: Path) -> list[str]:
    """The overrides that train on copies of them."""
    for kind, files in (("images", [pair.image for pair in pairs]), ("masks", [pair.mask for pair in pairs])):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for index, file in enumerate(files):
            shutil.copyfile(str(file), folder / kind / f"{index}{Path(str(file)).suffix}")
    return [f"data.labelled_target.{kind}={quoted(folder / kind)}" for kind in ("images", "masks")]


def table(scores: dict[str, dict[str, list[float]]]) -> str:
    means = {kind: list(map(fmean, zip(*(row[kind] for row in scores.values()), strict=True))) for kind in KINDS}
    lines = [["shift", *KINDS, "gap closed: random", "suggested"]]
    for shift, row in (*scores.items(), ("mean", means)):
        low, *few, high = (fmean(row[kind]) for kind in KINDS)
        closed = [f"{(each - low) / (high - low):.0%}" if high - low > LEAST_GAP else "–" for each in few]
        lines.append([shift, *(spread(row[kind]) for kind in KINDS), *closed])
    return markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument("--regime", choices=["uda", "source_only"], default="uda", help="of the runs with a few labels")
    arguments, overrides = parsed(parser)
    output, shifts = arguments.output.resolve(), find_shifts(arguments.folder)
    scores = {shift.name: {kind: [] for kind in KINDS} for shift in shifts}
    for seed in arguments.seeds:
        for shift in shifts:
            runs, row = output / shift.name, scores[shift.name]
            row["source-only"].append(score(shift, "source_only", seed, output, overrides))
            row["oracle"].append(score(shift, "oracle", seed, output, overrides))
            for kind, pairs in picks(shift, runs, seed, arguments.count).items():
                name = f"{arguments.count}-{kind}"
                few = labelled(pairs, runs / f"labels-{name}-{seed}")
                run = f"{arguments.regime}-{name}"
                row[kind].append(score(shift, arguments.regime, seed, output, [*overrides, *few], run))
        (output / "suggestions.md").write_text(table(scores))
    print(table(scores))


if __name__ == "__main__":
    main()
