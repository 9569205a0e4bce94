# yaml-language-server: $schema=../schemas/plan.json
issue: 9
name: sweep
maxCost: 1
lanes:
  rate:
    intent: cpu-small
    workdir: .
    matrix: { RATE: [0.0002, 0.005, 5] }
    workloadCmd: python3 train.py full "$RATE"
