# @package _global_
defaults:
  - override /data: base
  - override /encoder: dinov2_s
  - override /decoder: fine_ln
  - override /loss: staged
  - override /schedule: folders

name: folders
method: staged
safeguard: true
encoder: {patch: 11}
data:
  crop_range: [132, 264]
  magnify: true
  match_scale: true
  batch_size: 4
  zoom: 0.3
  symmetries: true
  labelled_target: {weight: 1.0} # half of the labelled crops
  rcs: {temperature: 1.0, crop_ratio: 0.0, rare_below: 0.03, in_baselines: true}
