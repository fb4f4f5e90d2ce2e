# @package _global_
defaults: [gta2cs_cbst, _self_]

data:
  source: {resize: [1280, 760]}
schedule: {steps: 102912}
loss:
  cropping: {source_scales: [0.8, 1.2]}
  # Two epochs of the 505 target images and 188, 211, 235 and 258 of the source's
  source_share: 0.971704
  rounds: 4
  round_growth: 0.0337
  source_crops: 0.272
  source_crops_growth: 0.022
  round_cropping: {shape: [1.2, 1.8], source_scales: [0.8, 1.2], target_scales: [0.6, 1.5]}
