"""Fine-tune wav2vec2 with CTC on a dataset built with shards.audio: `python finetune_wav2vec2.py DATASET FOLDER`."""

import argparse

import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor, set_seed

import etl_lib

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("output", help="a folder for the model")
parser.add_argument("--version", type=int)
parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--where", help="a filter on the training utterances, such as 'confidence > 0.6'")
args = parser.parse_args()

set_seed(0)
dataset = etl_lib.open_dataset(args.dataset, args.version)
device = "cuda" if torch.cuda.is_available() else "cpu"
processor = Wav2Vec2Processor.from_pretrained(args.model)
# No time masking: this checkpoint lacks the vector that it puts in.
options = {"mask_time_prob": 0.0, "ctc_loss_reduction": "mean", "ctc_zero_infinity": True}
model = Wav2Vec2ForCTC.from_pretrained(args.model, **options)
model.freeze_feature_encoder()
model.to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), 3e-5)

for epoch in range(args.epochs):
    losses = []
    # A batch is 80 seconds of clips of like length. That suits wav2vec2-base, which has no mask for the padding.
    for batch in dataset.batches("train", epoch=epoch, audio=True, columns="text", where=args.where, batch_frames=8000):
        real = batch.audio_len > 0  # the last batch may have filler rows
        clips = [row[:length] for row, length in zip(batch.audio[real], batch.audio_len[real], strict=True)]
        inputs = processor(clips, sampling_rate=dataset.sample_rate, padding=True, return_tensors="pt")
        capitals = [text.upper() for text in batch.columns["text"][real]]  # this model's alphabet is A to Z and '
        tokens = processor.tokenizer(capitals, padding=True, return_attention_mask=True, return_tensors="pt")
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)  # the loss skips -100
        loss = model(**inputs.to(device), labels=labels.to(device)).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    print(f"epoch {epoch}: {len(losses)} steps, loss {sum(losses) / len(losses):.3f}")

model.save_pretrained(args.output)
processor.save_pretrained(args.output)
