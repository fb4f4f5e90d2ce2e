defaults:
  - command
  - _self_
  - data: base
  - encoder: mit_b5 # these four only let an experiment compose
  - decoder: daformer
  - loss: daformer
  - schedule: paper
  - trainer: default
  - experiment: null
  - preset: null
  - row: null
  - optional user: settings

checkpoint: ???
output: ???
submission: false
scale: null # of the images; null is the one that the model found for its target
file: null

hydra:
  help:
    template: |
      python -m daformer_pl.evaluate checkpoint=FILE output=DIR [data overrides]

      With no data overrides, the checkpoint's own validation set is scored. Others:
        data.val.images=DIR data.val.masks=DIR
        'data.val.dataset=[cityscapes,acdc]' data.root=DIR
        experiment=gta2cs
      submission=true writes the archive for the set's test server instead.
      trainer.devices and trainer.precision work as in training.
