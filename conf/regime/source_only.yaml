# Photometric distortion instead of the teacher, FD and RCS.
name: source_only
adapt: false
train_on: source
