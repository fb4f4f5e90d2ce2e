# For method=staged: the source alone, then self-training from that model.
defaults: [daformer, _self_]

source_share: 0.5
adapting_rate: 0.6
joined: true
source_augmentation: &colours
  {jitter: 1.0, each: 0.5, brightness: 0.05, gain: 0.4, saturation: 0.55, hue: 0.1,
   gamma: 0.8, contrast: 1.1, tint: 0.1, noise: 0.04, blur: 0.4}
augmentation: *colours
class_mix: box
self_training: {momentum: 0.99, threshold: 0.7}
dice: {weight: 1.0}
