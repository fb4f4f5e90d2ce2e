defaults: [command, _self_]

checkpoint: ???
output: ???
size: null
resize: true
precision: 32
input: null
min_agreement: 0.95

hydra:
  help:
    template: |
      python -m daformer_pl.export checkpoint=FILE output=model.onnx [precision=32|16|int8] [size=[HEIGHT,WIDTH]]
      python -m daformer_pl.export checkpoint=FILE output=model.safetensors

      An ONNX model takes any height and width unless `size` fixes them.
      It scales an image to the size of training, as `predict` does; resize=false leaves that to you.
      It is checked, and int8 is calibrated, on the run's target images, or on those in input=DIR.
      It is refused if less than the share min_agreement of their pixels get PyTorch's class.
