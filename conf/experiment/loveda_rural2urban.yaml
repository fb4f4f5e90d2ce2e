# @package _global_
defaults:
  - override /data: loveda_rural2urban

name: loveda_rural2urban
