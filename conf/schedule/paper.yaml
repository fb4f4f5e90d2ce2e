steps: 40000
rate: 6.0e-5
decoder_factor: 10.0
warmup: 1500
weight_decay: 0.01
layer_decay: 1.0 # of a plain ViT
frozen_blocks: 0 # of a plain ViT
accumulate: 1
clip: null
optimizer: adamw # or sgd, with momentum 0.9
power: 1.0 # the rate falls as (1 - step / (horizon × steps)) ^ power
horizon: 1.0
batch_norm: train # of the encoder; statistics fixes its scale and shift, frozen all of it
