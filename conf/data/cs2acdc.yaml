defaults: [street, _self_]

source: {dataset: cityscapes}
target: {dataset: acdc}
val: {dataset: acdc}
