defaults: [command, _self_]

checkpoint: ???
input: ???
output: ???
overlays: true
confidence: false
flip: false
scales: [1.0]
tile: null
overlap: null
resize: null
scale: null
bands: null
value_range: null
pages: null
batch_size: null
device: auto
precision: auto

hydra:
  help:
    template: |
      python -m daformer_pl.predict checkpoint=FILE input=PATH output=DIR [key=value …]

      checkpoint   a run folder, a .ckpt, .safetensors or .onnx file, or one of the authors' .pth files
      input        an image, a video, a folder tree or a zip
      output       gets masks/ and overlays/; confidence=true adds confidence/
      flip, scales average over views, as in flip=true 'scales=[0.75,1,1.25]'
      tile, overlap, resize, scale, bands, value_range, pages: null keeps those of training

      $CONFIG
