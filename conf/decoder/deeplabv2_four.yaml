name: deeplabv2_four
width: null
dropout: 0.1
