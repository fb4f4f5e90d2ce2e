# @package _global_
method: corda
data:
  augment: []
  max_class_share: null
  rcs: {enabled: false}
# The rate is three times the stated one, as the authors' optimiser makes it.
schedule:
  {steps: 250000, optimizer: sgd, rate: 7.5e-4, decoder_factor: 3.333333, power: 0.9, warmup: 0, weight_decay: 5.0e-4,
   batch_norm: statistics}
loss:
  augmentation: {brightness: 0.25, gain: 0.25, saturation: 0.25, hue: 0.25}
  momentum: 0.999
  initial_share: 0.1
