name: daformer_no_dsc
width: null
dropout: 0.1
