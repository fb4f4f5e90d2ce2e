# @package _global_
defaults:
  - override /data: synthia2cs

name: synthia2cs
