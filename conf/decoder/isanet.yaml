name: isanet
width: null
dropout: 0.1
