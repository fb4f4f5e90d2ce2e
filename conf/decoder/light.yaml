name: light
width: null
dropout: 0.0
