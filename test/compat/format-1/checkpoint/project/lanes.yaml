intent: cpu-small
workdir: .
workloadCmd: ./job
checkpoint: ckpt
checkpointInterval: 2s
