# The paper's sampling and augmentation, for street scenes.
defaults: [base, _self_]

classes: cityscapes
crop: 512
augment: [HorizontalFlip]
max_class_share: 0.75
ignored_rows: [15, 120]
rcs: {temperature: 0.01, min_pixels: 3000, uniform_share: 0.0, aim: false}
