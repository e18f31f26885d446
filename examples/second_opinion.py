"""wav2vec2 as a second opinion on English transcripts. second_opinion.yaml has the settings."""

import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor


class SecondOpinion:
    def __init__(self, model="facebook/wav2vec2-base-960h"):  # called once in each worker
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.processor = Wav2Vec2Processor.from_pretrained(model)
        self.model = Wav2Vec2ForCTC.from_pretrained(model).to(self.device)

    def __call__(self, batch):
        # One clip at a time, since padding changes what this model hears.
        pairs = zip(batch["audio"], batch["text"], strict=True)
        heard, doubts = zip(*(self.judge(samples, batch["sample_rate"], text) for samples, text in pairs), strict=True)
        return {"wav2vec2_text": heard, "doubt": doubts}

    @torch.inference_mode()
    def judge(self, samples, sample_rate, text):
        """Return what it hears, and how much likelier that is than the text, as a natural logarithm."""
        inputs = self.processor(samples, sampling_rate=sample_rate, return_tensors="pt").to(self.device)
        scores = self.model(**inputs).logits[0].log_softmax(-1).cpu()
        heard = self.processor.decode(scores.argmax(-1))
        return heard.lower(), min(self.cost(scores, text.upper()) - self.cost(scores, heard), 1000)

    def cost(self, scores, text):
        tokens = torch.tensor(self.processor.tokenizer(text).input_ids, dtype=torch.long)
        lengths = torch.tensor(len(scores)), torch.tensor(len(tokens))
        blank = self.processor.tokenizer.pad_token_id
        return torch.nn.functional.ctc_loss(scores, tokens, *lengths, blank, "sum").item()
