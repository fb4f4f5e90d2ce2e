name: daformer_isa
width: null
dropout: 0.1
