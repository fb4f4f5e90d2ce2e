defaults: [street, _self_]

source: {dataset: cityscapes}
target: {dataset: dark_zurich}
val: {dataset: dark_zurich}
