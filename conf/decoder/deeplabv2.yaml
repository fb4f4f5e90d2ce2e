name: deeplabv2
width: null
dropout: 0.1
