# @package _global_
method: proda
data:
  crop: 512
  tile: 2048
  batch_size: 4
  max_class_share: null
  rcs: {enabled: false}
  source: {resize: [1914, 1052]}
  target: {resize: [2048, 1024]}
  val: {resize: [2048, 1024]}
# Four stages of 62,412 steps, each on a curve that would end at 90,000. This is the warm-up's. Where the head learns
# faster, the encoder's rate is three times the stated one, as the authors' optimiser makes it.
schedule:
  {steps: 249648, optimizer: sgd, rate: 7.5e-4, decoder_factor: 3.333333, power: 0.9, horizon: 1.44203, warmup: 0,
   weight_decay: 2.0e-4, batch_norm: frozen}
loss:
  source_augmentation: {jitter: 0.0, blur: 0.0}
  # 896×512, from images 1,100 to 3,300 pixels wide
  cropping: {shape: [1.0, 1.75], source_scales: [0.575, 1.724], target_scales: [0.537, 1.611]}
  stride: 4
  flip: true
  warm_up: {length: 1.0}
  denoising:
    length: 1.0
    rate: 0.133333
    schedule: {decoder_factor: 1.0, batch_norm: train}
    stored_stride: 8
    momentum: 0.999
    prototype_momentum: 0.9999
  distilling:
    length: 1.0
    rate: 2.4
    schedule: {batch_norm: train}
    student: {weights: weights/r101_1x_sk0.pth, decoder: proda_normed}
