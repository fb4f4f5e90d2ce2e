# @package _global_
# Your own data in a few minutes on a CPU: the source alone, then self-training from that model.
method: staged
data:
  crop: 132
  batch_size: 4
  zoom: 0.5
  symmetries: true
  rcs: {in_baselines: true}
loss:
  source_share: 0.7
  adapting_rate: 0.5
  source_augmentation: &colours
    {jitter: 1.0, each: 0.5, brightness: 0.05, gain: 0.3, saturation: 0.55, hue: 0.1,
     gamma: 0.8, contrast: 0.8, tint: 0.1, noise: 0.02, blur: 0.25}
  augmentation: *colours
  class_mix: box
  self_training: {policy: paper, threshold: 0.0, momentum: 0.99, trained: true}
  feature_distance: {weight: 0.0}
schedule: {steps: 300, rate: 5.0e-5, decoder_factor: 40.0, warmup: 15, frozen_blocks: 4}
trainer: {validate_every: "${schedule.steps}"}
