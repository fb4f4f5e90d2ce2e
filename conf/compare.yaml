defaults: [command, _self_]

checkpoints: ???
input: ???
output: compared
windows: 48
bands: null
value_range: null
pages: null
device: auto
precision: auto

hydra:
  help:
    template: |
      python -m daformer_pl.compare 'checkpoints=[A,B,…]' input=PATH output=DIR

      Ranks models with the same classes on unlabelled images, and says whether it is sure.

      checkpoints  run folders, or .ckpt, .safetensors or the authors' .pth files
      input        an image, a video, a folder tree or a zip
      output       gets compare.html and compare.json
      windows      the parts of the images that are looked at
      The other settings are those of `predict`.

      $CONFIG
