# @package _global_
defaults:
  - /recipe/plain
  - override /data: gta2cs
  - override /encoder: resnet101
  - override /decoder: deeplabv2

name: gta2cs_dacs
