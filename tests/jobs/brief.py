"""Trains for a few seconds, and ends well."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(40):
    time.sleep(0.1)
    dist.all_reduce(torch.ones(4))
dist.destroy_process_group()
os._exit(0)  # As `end_well` of signals.py does, which the recipes' folders lack.
