intent: cpu-small
workdir: .
workloadCmd: ./job
setupCmd: echo prepared
output: [model.bin, two*, /workspace/report.txt]
