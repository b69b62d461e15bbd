# Passed to Lightning's Trainer. Its other arguments are refused.
accelerator: auto  # CUDA where it is present. Or cpu, cuda.
devices: 1
num_nodes: 1
enable_progress_bar: true
