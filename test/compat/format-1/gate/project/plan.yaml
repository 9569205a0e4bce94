issue: 5
defaults: { maxRunDuration: 1h }
lanes:
  data:
    matrix: { PART: [a, b] }
    workloadCmd: ./job data
  pilot:
    needs: data
    workloadCmd: ./job pilot
  full:
    needs: [data, pilot]
    workloadCmd: ./job full
