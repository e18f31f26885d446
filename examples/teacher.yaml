# speech-etl build recordings dataset --partition bare --config examples/teacher.yaml
source:
  layout: audio
functions:
  teacher:
    call: teacher.py:Teacher
    options: {model: openai/whisper-tiny, language: en}
    where: split = 'unlabelled' and seconds <= 30  # Whisper hears 30 seconds
    batch_size: 8
rules:
  unsure: {where: text_from = 'teacher' and teacher_confidence < 0.5}
