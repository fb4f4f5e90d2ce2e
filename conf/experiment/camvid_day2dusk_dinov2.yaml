# @package _global_
# The recipe of experiment=folders, at a length for a CPU.
defaults:
  - folders
  - override /data: camvid_day2dusk
  - _self_

name: camvid_day2dusk_dinov2
data:
  crop: 198
  rcs: {temperature: 0.1, min_pixels: null, uniform_share: 0.5, aim: true, rare_below: 1.0}
loss:
  feature_distance: {weight: 0.0}
schedule: {steps: 1200}
trainer: {validate_every: "${schedule.steps}"}
