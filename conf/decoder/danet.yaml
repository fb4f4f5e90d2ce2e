name: danet
width: null
dropout: 0.1
