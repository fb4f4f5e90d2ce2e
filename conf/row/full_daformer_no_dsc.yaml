# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: daformer_no_dsc

row: full_daformer_no_dsc
