# As source_only, on the target's labels.
name: oracle
adapt: false
train_on: target
