# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: upernet

row: full_upernet
