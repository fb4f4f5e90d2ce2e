# @package _global_
defaults:
  - override /data: gta2cs

name: gta2cs
