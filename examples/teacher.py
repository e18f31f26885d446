"""Whisper as a teacher: a transcript for audio that has none, and how sure it is. teacher.yaml has the settings."""

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor


class Teacher:
    def __init__(self, model="openai/whisper-tiny", language="en"):  # called once in each worker
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.processor = WhisperProcessor.from_pretrained(model)
        self.model = WhisperForConditionalGeneration.from_pretrained(model, dtype=torch.float32).to(self.device)
        self.language = language

    def __call__(self, batch):
        inputs = self.processor(
            batch["audio"], sampling_rate=batch["sample_rate"], return_attention_mask=True, return_tensors="pt"
        ).to(self.device)
        heard = self.model.generate(
            **inputs, language=self.language, task="transcribe", return_dict_in_generate=True, output_scores=True
        )
        scores = self.model.compute_transition_scores(heard.sequences, heard.scores, normalize_logits=True)
        is_word = heard.sequences[:, -scores.shape[1] :] < self.processor.tokenizer.eos_token_id
        return {
            "transcript": self.processor.batch_decode(heard.sequences, skip_special_tokens=True),
            # The geometric mean of its tokens' probabilities.
            "teacher_confidence": (scores.where(is_word, 0).sum(1) / is_word.sum(1)).exp().nan_to_num(0),
        }
