name: daformer
width: null
dropout: 0.1
