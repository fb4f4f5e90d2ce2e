# @package _global_
defaults:
  - override /data: gta2cs
  - override /loss: mic

name: gta2cs_mic
