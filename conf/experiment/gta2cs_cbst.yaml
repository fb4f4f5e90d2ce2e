# @package _global_
defaults:
  - /published/gta2cs_cbst
  - override /data: gta2cs
  - override /encoder: resnet101_cbst
  - override /decoder: deeplabv2_four

name: gta2cs_cbst
