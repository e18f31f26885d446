"""The peer of cutting: ctc-segmentation on a pretrained wav2vec2. Runs in the peers' Python."""

import json
import sys
import time
from pathlib import Path

import ctc_segmentation as peer
import numpy as np
import soundfile
import torch
from transformers import AutoProcessor, Wav2Vec2ForCTC

NAME = "facebook/wav2vec2-base-960h"
_FRAME, _CHUNK, _AROUND = 320, 750, 25  # samples a frame; frames heard at once, and on each side of those


@torch.inference_mode()
def main() -> None:
    processor, model = AutoProcessor.from_pretrained(NAME), Wav2Vec2ForCTC.from_pretrained(NAME).eval()
    letters = processor.tokenizer.convert_ids_to_tokens(range(model.config.vocab_size))

    def hear(samples: np.ndarray) -> np.ndarray:
        chunks = []
        for start in range(0, len(samples) // _FRAME, _CHUNK):
            first = max(start - _AROUND, 0)
            chunk = processor(
                samples[first * _FRAME : (start + _CHUNK + _AROUND) * _FRAME], sampling_rate=16000, return_tensors="pt"
            )
            chunks.append(model(**chunk).logits[0, start - first :][:_CHUNK].log_softmax(-1).numpy())
        return np.concat(chunks)

    def segment(heard: np.ndarray, sentences: list[str], free_blanks: bool) -> list[tuple[float, float, str, float]]:
        config = peer.CtcSegmentationParameters(char_list=letters, index_duration=0.02, min_window_size=len(heard))
        config.blank_transition_cost_zero = free_blanks
        tokens = [np.array(processor.tokenizer(sentence).input_ids) for sentence in sentences]
        text, starts = peer.prepare_token_list(config, tokens)
        timings, scores, _ = peer.ctc_segmentation(config, heard, text)
        found = peer.determine_utterance_segments(config, starts, scores, timings, sentences)
        return [(start, end, sentence, score) for (start, end, score), sentence in zip(found, sentences, strict=True)]

    tries, seconds, spent = [{}, {}], 0.0, 0.0
    for audio, sentences in json.loads(Path(sys.argv[1]).read_text()).items():
        started = time.process_time()
        heard = hear(samples := soundfile.read(audio, dtype="float32")[0])
        tries[0][audio] = segment(heard, sentences, free_blanks=False)
        seconds, spent = seconds + len(samples) / 16000, spent + time.process_time() - started
        tries[1][audio] = segment(heard, sentences, free_blanks=True)
    print(json.dumps({"tries": tries, "speed": seconds / spent}))


if __name__ == "__main__":
    main()
