# @package _global_
defaults:
  - /published/synthia2cs_proda
  - override /data: synthia2cs
  - override /encoder: resnet101_proda
  - override /decoder: proda

name: synthia2cs_proda
