# @package _global_
method: cbst
data:
  crop: 500
  tile: 2048
  batch_size: 2
  max_class_share: null
  rcs: {enabled: false}
  source: {resize: [1914, 1052]}
  target: {resize: [2048, 1024]}
  val: {resize: [2048, 1024]}
# 100,000 steps on the source. The rate is three times the stated one, as the authors' optimiser makes it.
schedule:
  {steps: 103462, optimizer: sgd, rate: 7.5e-4, decoder_factor: 3.333333, power: 0.9, warmup: 0, weight_decay: 5.0e-4,
   accumulate: 2, batch_norm: frozen}
loss:
  source_augmentation: {jitter: 0.0, blur: 0.0}
  augmentation: {jitter: 0.0, blur: 0.0}
  cropping: {source_scales: [0.5, 1.5], scale_step: 0.1}
  # Two epochs of the 505 target images and 599, 649 and 699 of the source's
  target_images: 505
  source_share: 0.966538
  rounds: 3
  portion: 0.2
  portion_growth: 0.05
  largest_portion: 0.5
  round_growth: 0.0453
  source_crops: 0.543
  source_crops_growth: 0.019
  round_rate: 0.2
  round_schedule: {power: 0.0, accumulate: 1}
  round_cropping: {shape: [1.024, 2.048], source_scales: [0.5, 1.5], target_scales: [0.5, 1.5], scale_step: 0.1}
  labelling_scale: 0.9
  flip: true
