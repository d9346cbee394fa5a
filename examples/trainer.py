"""Trains with Transformers' Trainer, is interrupted, and resumes. Every checkpoint is encrypted.

`train` is ordinary Trainer code. It needs transformers and accelerate.
"""

import argparse
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

import torchkem


class Preempted(TrainerCallback):
    def on_save(self, *arguments: object, **options: object) -> None:
        raise InterruptedError


def train(output: str, device: str, resume: bool = False, callbacks: list[TrainerCallback] | None = None) -> Trainer:
    set_seed(0)
    config = GPT2Config(vocab_size=256, n_positions=32, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(256, (64, 32))]
    arguments = TrainingArguments(output, max_steps=8, save_steps=4, use_cpu=device == "cpu", disable_tqdm=True)
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=callbacks)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    identity = torchkem.Identity.generate()  # in real use: torchkem.Identity.from_env()

    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryDirectory() as other:
        with torchkem.protect(output, recipients=identity.recipient):  # saving takes only the public key
            try:
                train(output, device, callbacks=[Preempted()])
            except InterruptedError:
                print("interrupted after the first checkpoint")

        with torchkem.protect(output, recipients=identity.recipient, identities=identity, device=device):
            resumed = train(output, device, resume=True).model
        torchkem.verify(output, identity)

        straight = train(other, device).model
        torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
        print("the resumed run ends with the same weights as one that was never interrupted or encrypted")


if __name__ == "__main__":
    main()
