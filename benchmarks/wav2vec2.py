"""The listener's peer: how badly each text fits its audio, to a pretrained wav2vec2. Runs in the peers' Python."""

import json
import sys
import time
from functools import cache
from pathlib import Path

import soundfile
import torch
from transformers import AutoProcessor, Wav2Vec2ForCTC

NAME = "facebook/wav2vec2-base-960h"


@torch.inference_mode()
def main() -> None:
    processor, model = AutoProcessor.from_pretrained(NAME), Wav2Vec2ForCTC.from_pretrained(NAME).eval()

    @cache
    def hear(audio: str) -> torch.Tensor:
        samples, rate = soundfile.read(audio, dtype="float32")
        return model(**processor(samples, sampling_rate=rate, return_tensors="pt")).logits[0].log_softmax(-1)

    clips, scores, started = json.loads(Path(sys.argv[1]).read_text()), [], time.process_time()
    for audio, text in clips:
        heard, tokens = hear(audio), torch.tensor(processor.tokenizer(text.upper()).input_ids)
        loss = torch.nn.functional.ctc_loss(heard, tokens, (len(heard),), (len(tokens),), reduction="sum")
        gap = float(loss + heard.max(-1).values.sum())
        scores.append((gap, gap / len(tokens), gap / len(heard)))
    seconds = sum(soundfile.info(audio).duration for audio in {audio for audio, _ in clips})
    print(json.dumps({"scores": scores, "speed": seconds / (time.process_time() - started)}))


if __name__ == "__main__":
    main()
