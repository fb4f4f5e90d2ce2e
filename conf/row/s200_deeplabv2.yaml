# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnest200
  - override /decoder: deeplabv2

row: s200_deeplabv2
