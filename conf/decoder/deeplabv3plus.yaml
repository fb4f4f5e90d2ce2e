name: deeplabv3plus
width: null
dropout: 0.1
