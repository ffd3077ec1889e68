"""Stays in one call on a tensor, with a number or with a text. It says where two tensors are."""

import threading

import torch
from signals import say

torch.set_num_threads(1)
square, elsewhere = torch.eye(3000), torch.eye(2, device="meta")


def with_a_number():
    while True:
        square.matrix_power(2**62)


def with_a_text():
    noise = torch.rand(3000, 3000)
    while True:
        torch.linalg.eigh(noise, "L")


threading.Thread(target=with_a_text, name="with_a_text", daemon=True).start()
say(f"{id(square)} {id(elsewhere)}")
with_a_number()
