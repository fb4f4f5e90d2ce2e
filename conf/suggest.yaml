defaults: [command, _self_]

checkpoint: ???
input: ???
output: suggested
count: 10
flip: false
bands: null
value_range: null
pages: null
device: auto
precision: auto

hydra:
  help:
    template: |
      python -m daformer_pl.suggest checkpoint=FILE input=PATH output=DIR [count=10]

      Picks the images that are most worth labelling, and drafts their labels for LabelMe and CVAT.

      checkpoint   a run folder, or a .ckpt or .safetensors file
      input        a folder tree or a zip of images or videos
      output       gets suggested.txt, suggested.jpg, images/, labelme/ and coco.json
      The other settings are those of `predict`.

      $CONFIG
