defaults: [street, _self_]

source: {dataset: gta}
target: {dataset: cityscapes}
val: {dataset: cityscapes}
