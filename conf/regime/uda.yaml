name: uda
adapt: true
train_on: source
