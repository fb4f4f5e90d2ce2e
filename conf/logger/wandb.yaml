name: wandb
project: daformer_pl
entity: null
offline: false
