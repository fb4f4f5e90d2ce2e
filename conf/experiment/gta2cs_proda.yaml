# @package _global_
defaults:
  - /published/gta2cs_proda
  - override /data: gta2cs
  - override /encoder: resnet101_proda
  - override /decoder: proda

name: gta2cs_proda
