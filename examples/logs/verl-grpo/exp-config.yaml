# Synthetic log, written by swanlab-ext's examples/synthetic.py.
af_output_dir: /output
backend_config:
  data:
    max_prompt_length: 512
