name: daformer_context_f4
width: null
dropout: 0.1
