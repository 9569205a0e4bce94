intent: cpu-small
workdir: .
workloadCmd: ./job
heartbeat: 5s
env: { SEED: '1' }
secret: [API_KEY]
