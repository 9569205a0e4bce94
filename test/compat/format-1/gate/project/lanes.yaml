intent: cpu-small
workdir: .
workloadCmd: ./job
env: { UNIT: tokens }
