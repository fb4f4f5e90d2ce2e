defaults: [command, _self_]

checkpoint: ???
output: ???
size: null
resize: true

hydra:
  help:
    template: |
      python -m daformer_pl.export checkpoint=FILE output=model.onnx [size=[HEIGHT,WIDTH]]
      python -m daformer_pl.export checkpoint=FILE output=model.safetensors

      An ONNX model takes any height and width unless `size` fixes them.
      It scales an image to the size of training, as `predict` does; resize=false leaves that to you.
