# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b5
  - override /decoder: segformer

row: rcs_fd
data:
  rcs: {enabled: true}
loss:
  feature_distance: {weight: 0.005}
