# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnest101
  - override /decoder: deeplabv2

row: s101_deeplabv2
