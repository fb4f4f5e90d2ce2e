name: segformer
width: null
dropout: 0.1
