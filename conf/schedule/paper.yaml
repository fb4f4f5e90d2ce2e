steps: 40000
rate: 6.0e-5
decoder_factor: 10.0
warmup: 1500
weight_decay: 0.01
layer_decay: 1.0 # of a plain ViT
frozen_blocks: 0 # of a plain ViT
accumulate: 1
clip: null
