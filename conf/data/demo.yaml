defaults: [street, _self_]

classes: demo
crop: 64
batch_size: 4
cache_gb: 0
ignored_rows: [0, 0]
tile: 64
overlap: 32
rcs: {min_pixels: 40}
source: {dataset: demo, split: rendered}
target: {dataset: demo, split: foggy_train}
val: {dataset: demo, split: foggy_val}
