# speech-etl build corpus dataset --config examples/second_opinion.yaml
functions:
  opinion:
    call: second_opinion.py:SecondOpinion
    inputs: [audio, text]
    where: split in ('dev', 'test')  # the model is slow, and a wrong word costs most where it is scored
rules:
  doubted: {where: doubt > 20, action: warn}
