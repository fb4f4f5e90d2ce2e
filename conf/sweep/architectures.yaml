# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: r101_deeplabv2,r101_danet,r101_isanet,r101_deeplabv3plus,b5_segformer
      regime: source_only,uda,oracle
      seed: 0,1,2

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: architectures
  title: Architectures
  rows:
    r101_deeplabv2: {label: R101 + DeepLabV2, gta2cs: {source_only: 34.3, uda: 54.2, oracle: 72.1}}
    r101_danet: {label: R101 + DANet, gta2cs: {source_only: 30.9, uda: 53.7, oracle: 72.6}}
    r101_isanet: {label: R101 + ISANet, gta2cs: {source_only: 32.3, uda: 53.3, oracle: 72.0}}
    r101_deeplabv3plus: {label: R101 + DeepLabV3+, gta2cs: {source_only: 31.0, uda: 53.7, oracle: 75.6}}
    b5_segformer: {label: MiT-B5 + SegFormer, gta2cs: {source_only: 45.6, uda: 58.2, oracle: 76.4}}
