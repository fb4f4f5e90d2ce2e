name: fine
width: null
dropout: 0.0
