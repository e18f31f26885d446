"""Fine-tune Whisper on a dataset built with shards.audio: `python finetune_whisper.py DATASET OUTPUT`."""

import argparse
import csv
import json
import tempfile
from collections import Counter
from pathlib import Path

import fsspec
import jiwer
import pyarrow.compute as pc
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import etl_lib

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("output", help="a folder or gs:// URI for the model and its metrics.json")
parser.add_argument("--version", type=int)
parser.add_argument("--model", default="openai/whisper-tiny")
parser.add_argument("--language", help="by default the dataset's commonest, or en if it names none")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--where", help="a filter on the training utterances, such as 'confidence > 0.6'")
args = parser.parse_args()

torch.manual_seed(0)
dataset = etl_lib.open_dataset(args.dataset, args.version)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype=torch.float32).to(device)
languages = Counter(code.replace("_", "-").split("-")[0] for code in dataset.table("train")["language"].to_pylist())
language = args.language or max(languages, key=languages.get).lower() or "en"
# The English-only models, such as whisper-tiny.en, refuse a language.
prompt = {"language": language, "task": "transcribe"} if model.generation_config.is_multilingual else {}
processor = WhisperProcessor.from_pretrained(args.model, **prompt)
optimizer = torch.optim.AdamW(model.parameters(), 1e-5)


def batches(split, **options):
    """Return whisper's own features, and the transcripts as written.

    It hears 30 seconds, so longer clips are left out.
    """
    columns = ["raw_text", "partition"]
    for batch in dataset.batches(split, audio=True, columns=columns, max_seconds=30, batch_sizes=8, **options):
        real = batch.audio_len > 0  # the last batch may have filler rows
        clips = [row[:length] for row, length in zip(batch.audio[real], batch.audio_len[real], strict=True)]
        inputs = processor(clips, sampling_rate=dataset.sample_rate, return_attention_mask=True, return_tensors="pt")
        keys = list(zip(batch.id[real], batch.columns["partition"][real], strict=True))
        yield inputs.to(device), list(batch.columns["raw_text"][real]), keys


model.train()
for epoch in range(args.epochs):
    losses = []
    for inputs, texts, _ in batches("train", epoch=epoch, where=args.where):
        spaced = [f" {text}" for text in texts]  # as Whisper itself starts a transcript
        tokens = processor.tokenizer(spaced, padding=True, truncation=True, max_length=448, return_tensors="pt")
        # The loss skips -100, and the model puts the first token back by itself.
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
        loss = model(**inputs, labels=labels.to(device)).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    print(f"epoch {epoch}: {len(losses)} steps, loss {sum(losses) / len(losses):.3f}")

model.eval()
plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces(), jiwer.Strip()])
metrics, hypotheses = {}, {}
short = dataset.table().filter(pc.field("seconds") <= 30)  # a split of only long clips has nothing to score
for split in sorted(set(short["split"].to_pylist()) - {"train", "unlabelled"}):
    said, heard, ids = [], [], []
    for inputs, texts, names in batches(split):
        tokens = model.generate(**inputs, **prompt)
        said += plain(texts)
        heard += processor.batch_decode(tokens, skip_special_tokens=True)
        ids += names
    hypotheses[split], heard = [(*key, text) for key, text in zip(ids, heard, strict=True)], plain(heard)
    metrics[split] = {"wer": jiwer.wer(said, heard), "cer": jiwer.cer(said, heard), "utterances": len(said)}
    print(split, metrics[split])

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    Path(folder, "metrics.json").write_text(json.dumps(metrics))  # Airflow's page shows these
    Path(folder, "hypotheses").mkdir()
    for split, rows in hypotheses.items():  # the DAG compares these with an earlier model's
        with Path(folder, "hypotheses", f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("id", "partition", "hypothesis"), *rows])
    files, output = fsspec.url_to_fs(args.output)
    files.put(f"{folder}/", output, recursive=True)
