name: upernet
width: null
dropout: 0.1
