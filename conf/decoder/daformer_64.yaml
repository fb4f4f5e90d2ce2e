name: daformer
width: 64
dropout: 0.1
