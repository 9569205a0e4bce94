intent: cpu-small
workdir: .
workloadCmd: ./job
saveTimeout: 20s
