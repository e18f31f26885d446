"""Train a small CTC model with PyTorch: `python pytorch_ctc.py DATASET`. Under torchrun, each rank takes its share."""

import math
import os
import sys

import torch

import etl_lib

rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
# A build may publish while the ranks start, so one of them chooses the version for all.
version = [etl_lib.open_dataset(sys.argv[1]).version if rank == 0 else None]
if world_size > 1:
    torch.distributed.init_process_group("gloo", os.environ.get("INIT_METHOD"), rank=rank, world_size=world_size)
    torch.distributed.broadcast_object_list(version)
dataset = etl_lib.open_dataset(sys.argv[1], version=version[0])

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv1d(math.prod(dataset.frame_shape), 64, 5, padding=2),
    torch.nn.ReLU(),
    torch.nn.Conv1d(64, len(dataset.vocabulary), 1),
)
if world_size > 1:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)

for epoch in range(3):
    total = utterances = 0
    for batch in dataset.batches("train", epoch=epoch, rank=rank, world_size=world_size, batch_frames=2000):
        feat, feat_len, token, token_len = map(torch.from_numpy, batch[:4])
        log_probs = model(feat.flatten(2).transpose(1, 2)).permute(2, 0, 1).log_softmax(-1)
        # Token 0 is padding and never a label, so it serves as the blank. A filler row has no frames and no loss.
        loss = torch.nn.functional.ctc_loss(log_probs, token, feat_len, token_len, blank=0, reduction="sum")
        optimizer.zero_grad()
        (loss / len(feat)).backward()
        optimizer.step()
        total, utterances = total + loss.item(), utterances + int((feat_len > 0).sum())
    print(f"epoch {epoch}: {utterances} utterances, loss {total / utterances:.3f}\n", end="")

if world_size > 1:
    torch.distributed.destroy_process_group()
