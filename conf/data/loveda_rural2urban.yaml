defaults: [base, _self_]

classes: loveda
crop: 512
augment: [SquareSymmetry]
max_class_share: 0.75
source: {dataset: loveda, split: train_rural}
target: {dataset: loveda, split: train_urban}
val: {dataset: loveda, split: val_urban}
