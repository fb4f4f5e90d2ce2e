name: vfm
width: null
dropout: 0.0
