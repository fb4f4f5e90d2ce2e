defaults: [street, _self_]

classes: camvid
crop: 256
ignored_rows: [0, 0]
rcs: {min_pixels: 500}
source: {dataset: camvid, split: day}
target: {dataset: camvid, split: dusk_train}
val: {dataset: camvid, split: dusk_test}
