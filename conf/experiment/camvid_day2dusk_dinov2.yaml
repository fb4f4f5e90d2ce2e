# @package _global_
defaults:
  - override /data: camvid_day2dusk
  - override /encoder: dinov2_s
  - override /decoder: fine
  - override /loss: aligned
  - override /schedule: dinov2

name: camvid_day2dusk_dinov2
encoder: {patch: 11}
data:
  crop: 198
  tile: 198
  overlap: 66
  rcs: {temperature: 0.1, min_pixels: null, uniform_share: 0.5, aim: true} # as for a user's folders
loss:
  self_training: {momentum: 0.99}
  feature_distance: {weight: 0.0}
schedule: {frozen_blocks: 4}
trainer: {validate_every: "${schedule.steps}"}
