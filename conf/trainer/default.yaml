accelerator: auto
devices: 1 # per node
num_nodes: 1
precision: auto # bf16 where it is native, else fp16 on a GPU and fp32 on a CPU
sync_batchnorm: false # the ranks act as one batch, also for q and the feature distance
compile: auto # CUDA graphs, and torch.compile where it repays; or cuda_graphs alone, true for both, false
activation_checkpointing: false
log_every: 50
validate_every: null # null is ten times a run, at least 100 steps apart
pictures_every: null # null is at each validation
