"""A tiny model under a real framework: frameworks.py FRAMEWORK RANKS

Each step is two backward passes. Rank 0 writes the time of each to `step_times`.
"""

import os
import sys
import time

import gpu
import torch
import transformers
from signals import say

STEPS = 5000


def stepped(step):
    if os.environ["RANK"] == "0":
        with open("step_times", "a") as file:
            print(time.time(), file=file)
        if step == 3:
            say()


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        tokens = torch.randint(256, (64,))
        return {"input_ids": tokens, "labels": tokens}


def llama():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes)
    return transformers.LlamaForCausalLM(config)


def with_trainer():
    class Steps(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            stepped(state.global_step)

    options = transformers.TrainingArguments(
        "out", max_steps=STEPS, per_device_train_batch_size=4, gradient_accumulation_steps=2,
        logging_steps=2, save_strategy="no", use_cpu=True, ddp_backend="gloo", report_to=[],
    )  # fmt: skip
    trainer = transformers.Trainer(llama(), options, train_dataset=Tokens(), callbacks=[Steps()])
    trainer.train()  # trainer


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = llama()

        def training_step(self, batch, _):
            loss = self.net(**batch).loss  # lightning
            self.log("train_loss", loss)
            return loss

        def on_before_optimizer_step(self, _):
            stepped(self.global_step)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), fused=True)

    trainer = lightning.Trainer(
        accelerator="cpu", devices=int(os.environ["WORLD_SIZE"]), strategy="ddp", max_steps=STEPS,
        accumulate_grad_batches=2, logger=False, enable_checkpointing=False,
    )  # fmt: skip
    trainer.fit(Model(), torch.utils.data.DataLoader(Tokens(), 4))


def with_accelerate():
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, loader = llama(), torch.utils.data.DataLoader(Tokens(), 4)
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    completed_steps, max_train_steps = 0, STEPS
    for epoch in range(max_train_steps):  # noqa: B007
        for batch in loader:
            with accelerator.accumulate(model):
                loss = model(**batch).loss  # accelerate
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                completed_steps += 1
                stepped(completed_steps)


def main():
    rank, size = os.environ["RANK"], os.environ["WORLD_SIZE"]
    os.environ.update(LOCAL_RANK=rank, LOCAL_WORLD_SIZE=size, GROUP_RANK="0")
    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    globals()[f"with_{sys.argv[1]}"]()


transformers.LlamaForCausalLM  # noqa: B018  Its modules load lazily, and once is enough.
gpu.fork_ranks(int(sys.argv[2]), main)
