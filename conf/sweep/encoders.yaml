# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: r50_deeplabv2,r101_deeplabv2,s50_deeplabv2,s101_deeplabv2,s200_deeplabv2,b3_segformer,b4_segformer,b5_segformer
      regime: source_only,uda,oracle
      seed: 0

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: encoders
  title: Encoders
  rows:
    r50_deeplabv2: {label: R50 + DeepLabV2, gta2cs: {source_only: 29.3, uda: 52.1, oracle: 70.8}}
    r101_deeplabv2: {label: R101 + DeepLabV2, gta2cs: {source_only: 36.9, uda: 53.3, oracle: 72.5}}
    s50_deeplabv2: {label: S50 + DeepLabV2, gta2cs: {source_only: 27.9, uda: 48.0, oracle: 67.7}}
    s101_deeplabv2: {label: S101 + DeepLabV2, gta2cs: {source_only: 35.5, uda: 53.5, oracle: 72.2}}
    s200_deeplabv2: {label: S200 + DeepLabV2, gta2cs: {source_only: 35.9, uda: 56.9, oracle: 73.5}}
    b3_segformer: {label: MiT-B3 + SegFormer, gta2cs: {source_only: 42.2, uda: 50.8, oracle: 76.5}}
    b4_segformer: {label: MiT-B4 + SegFormer, gta2cs: {source_only: 44.7, uda: 57.5, oracle: 77.1}}
    b5_segformer: {label: MiT-B5 + SegFormer, gta2cs: {source_only: 46.2, uda: 58.8, oracle: 76.2}}
