# @package _global_
defaults:
  - override /data: cs2acdc

name: cs2acdc
