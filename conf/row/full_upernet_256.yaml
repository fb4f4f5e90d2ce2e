# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: upernet_256

row: full_upernet_256
