name: proda
width: null
dropout: 0.1
