# Synthetic log, written by swanlab-ext's examples/synthetic.py.
backend_config:
  training:
    seq-length: 1024
    lr: 1e-5
