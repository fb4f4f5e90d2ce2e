# @package _global_
defaults:
  - override /data: cs2darkzurich

name: cs2darkzurich
