"""The supervisor that runs on the VM. It needs only the standard library of Python 3.10 or later.

Start reading at supervisor.py, which takes one boot through prepare/, workload/ and saving/. A subpackage imports only
from those before it in this list: contract, util, cloud, machine, record, environment, evidence, reporting,
checkpoints, prepare, workload, saving.
"""
