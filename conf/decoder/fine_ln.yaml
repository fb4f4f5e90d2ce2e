name: fine_ln
width: null
dropout: 0.0
