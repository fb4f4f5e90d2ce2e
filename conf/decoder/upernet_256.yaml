name: upernet_256
width: null
dropout: 0.1
