"""Public corpora as they are downloaded, each with a few made-up rows. docs/reference/sources.md lists them."""

import json

import pytest


def case(files, audio, expected, passed_over="", **settings):
    return files, audio, expected, passed_over, settings


def giga_segment(name, subset, begin):
    return {
        "sid": name,
        "begin_time": begin,
        "end_time": begin + 1.5,
        "text_raw": "",
        "text_tn": "A B",
        "subsets": subset,
    }


GIGA = [giga_segment("S1", ["{XL}", "{L}"], 0.5), giga_segment("S2", ["{TEST}"], 2)]
FLEURS = '7\t{}.wav\t"Go", I said.\tgo i said\tg o | i | s a i d |\t24000\tMALE\n'
VOXPOPULI = "id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender\n{}\tGo, now.\tgo now\t96\t{}\tmale\n"
SESSION = "20180115-0900-PLENARY-16-en_20180115-21:09:26_"

# Each row is: id, audio, start, end, channel, text, speaker, split.
CORPORA = {
    "Multilingual LibriSpeech": case(
        {
            "train/transcripts.txt": "1_5_0\t\"open the gate\n2_5_0\tl'été est là\n",
            "train/segments.txt": "1_5_0\thttp://www.archive.org/download/a/b.mp3\t401.76\t417.57\n",
            "train/limited_supervision/9hr/handles.txt": "1_5_0\n",
            "dev/transcripts.txt": "3_6_0\tyes\n",
            "metainfo.txt": "SPEAKER | GENDER | PARTITION | MINUTES | TITLE\n1 | M | train | 5.2 | A Tale\n",
        },
        ["train/audio/1/5/1_5_0.opus", "train/audio/2/5/2_5_0.opus", "dev/audio/3/6/3_6_0.opus"],
        [
            ("1_5_0", "train/audio/1/5/1_5_0.opus", 0, -1, -1, '"open the gate', "1", "train"),
            ("2_5_0", "train/audio/2/5/2_5_0.opus", 0, -1, -1, "l'été est là", "2", "train"),
            ("3_6_0", "dev/audio/3/6/3_6_0.opus", 0, -1, -1, "yes", "3", "dev"),
        ],
        speaker_pattern=r"^(\d+)_",
    ),
    "VoxPopuli": case(
        {
            "en/asr_train.tsv": VOXPOPULI.format(f"{SESSION}1", "train"),
            "en/asr_dev.tsv": VOXPOPULI.format(f"{SESSION}2", "dev"),
        },
        [f"en/2018/{SESSION}1.ogg", f"en/2018/{SESSION}2.ogg"],
        [
            (f"{SESSION}1", f"en/2018/{SESSION}1.ogg", 0, -1, -1, "go now", "96", "train"),
            (f"{SESSION}2", f"en/2018/{SESSION}2.ogg", 0, -1, -1, "go now", "96", "dev"),
        ],
    ),
    "FLEURS": case(
        {"train.tsv": FLEURS.format(11), "test.tsv": FLEURS.format(12)},
        ["audio/train/11.wav", "audio/test/12.wav"],
        [
            ("audio/test/12", "audio/test/12.wav", 0, -1, -1, "go i said", "", "test"),
            ("audio/train/11", "audio/train/11.wav", 0, -1, -1, "go i said", "", "train"),
        ],
    ),
    "TED-LIUM": case(
        {
            "train/stm/Al_2009.stm": ";; a comment\nAl_2009 1 Al_2009 16.13 24 <o,f0,male> last year <unk> i\n",
            "test/stm/Bo_2010.stm": "Bo_2010 1 Bo 1.5 3.25 <o,f0,female> <sil> we went\n",
            "TEDLIUM.152k.dic": "a AH\nabout AH B AW T\n",
        },
        ["train/sph/Al_2009.sph", "test/sph/Bo_2010.sph"],
        [
            ("test/sph/Bo_2010@1.5-3.25#0", "test/sph/Bo_2010.sph", 1.5, 3.25, 0, "<sil> we went", "Bo", "test"),
            (
                "train/sph/Al_2009@16.13-24#0",
                "train/sph/Al_2009.sph",
                16.13,
                24,
                0,
                "last year <unk> i",
                "Al_2009",
                "train",
            ),
        ],
    ),
    "AISHELL-1": case(
        {
            "data_aishell/transcript/aishell_v0.8.txt": "BAC009S0002W01 而 对 楼市 \nBAC009S0764W01   也 成为\n",
            "resource_aishell/lexicon.txt": "SIL sil\n啊 aa a1\n",
            "resource_aishell/speaker.info": "0002 M\n",
        },
        ["data_aishell/wav/train/S0002/BAC009S0002W01.wav", "data_aishell/wav/test/S0764/BAC009S0764W01.wav"],
        [
            (
                "BAC009S0002W01",
                "data_aishell/wav/train/S0002/BAC009S0002W01.wav",
                0,
                -1,
                -1,
                "而 对 楼市",
                "S0002",
                "train",
            ),
            ("BAC009S0764W01", "data_aishell/wav/test/S0764/BAC009S0764W01.wav", 0, -1, -1, "也 成为", "S0764", "test"),
        ],
        speaker_pattern=r"S\d{4}",
    ),
    "VCTK": case(
        {"txt/p225/p225_001.txt": "Please call.\n", "speaker-info.txt": "ID AGE\np225 23\n", "update.txt": "0.92"},
        ["wav48/p225/p225_001_mic1.flac", "wav48/p225/p225_001_mic2.flac"],
        [
            (f"wav48/p225/p225_001_mic{n}", f"wav48/p225/p225_001_mic{n}.flac", 0, -1, -1, "Please call.", "p225", "")
            for n in (1, 2)
        ],
        speaker_pattern=r"p\d+",
    ),
    "GigaSpeech": case(
        {
            "GigaSpeech.json": json.dumps(
                {
                    "dataset": "GigaSpeech",
                    "language": "EN",
                    "audios": [{"aid": "P1", "path": "audio/P1.opus", "duration": 99.5, "segments": GIGA}],
                },
                indent=4,
            )
        },
        ["audio/P1.opus"],
        [
            ("S1", "audio/P1.opus", 0.5, 2, -1, "A B", "", "train"),
            ("S2", "audio/P1.opus", 2, 3.5, -1, "A B", "", "test"),
        ],
    ),
    "TIMIT": case(
        {
            "TEST/DR1/FAKS0/SA1.TXT": "0 63488 She had your suit.\n",
            "TEST/DR1/FAKS0/SA1.PHN": "0 9640 h#\n9640 11240 sh\n",
            "DOC/PROMPTS.TXT": "; prompts\nShe had your suit. (sa1)\n",
            "DOC/TESTSET.DOC": "x",
        },
        ["TEST/DR1/FAKS0/SA1.WAV"],
        [("TEST/DR1/FAKS0/SA1", "TEST/DR1/FAKS0/SA1.WAV", 0, -1, -1, "She had your suit.", "FAKS0", "test")],
        speaker_pattern=r"DR\d/(\w+)",
    ),
    "Switchboard": case(
        {
            "swb_ms98_transcriptions/20/2001/sw2001A-ms98-a-trans.text": "sw2001A-ms98-a-0002 0.977625 11.5 hi um\n",
            "swb_ms98_transcriptions/20/2001/sw2001B-ms98-a-trans.text": "sw2001B-ms98-a-0001 0.000000 10.25 okay so\n",
            "swb_ms98_transcriptions/20/2001/sw2001A-ms98-a-word.text": "sw2001A-ms98-a-0002 0.977625 1.2 hi\n",
        },
        ["swb1_d1/data/sw02001.sph"],
        [
            ("sw2001A-ms98-a-0002", "swb1_d1/data/sw02001.sph", 0.977625, 11.5, 0, "hi um", "sw2001A", ""),
            ("sw2001B-ms98-a-0001", "swb1_d1/data/sw02001.sph", 0, 10.25, 1, "okay so", "sw2001B", ""),
        ],
        speaker_pattern=r"sw\d+[AB]",
        lists="*-trans.text",
        splits="ignore",
    ),
    "LibriTTS": case(
        {
            "dev-clean/84/12/84_12_1_0.normalized.txt": "Go, two.",
            "dev-clean/84/12/84_12_1_0.original.txt": "Go, 2.",
            "dev-clean/84/12/84_12.trans.tsv": "84_12_1_0\tGo, 2.\tGo, two.\n",
            "dev-clean/84/12/84_12.book.tsv": "84_12_1_0\tGo, 2.\tGo, two.\ttrue\t1\t2\t3\n",
            "eval_sentences10.tsv": "84_12_1_0\n",
        },
        ["dev-clean/84/12/84_12_1_0.wav"],
        [("dev-clean/84/12/84_12_1_0", "dev-clean/84/12/84_12_1_0.wav", 0, -1, -1, "Go, two.", "84", "dev-clean")],
        speaker_pattern=r"(\d+)_",
    ),
    "CMU Arctic": case(
        {"etc/txt.done.data": '( arctic_a0001 "Author of the trail, Philip." )\n'},
        ["wav/arctic_a0001.wav"],
        [("arctic_a0001", "wav/arctic_a0001.wav", 0, -1, -1, "Author of the trail, Philip.", "", "")],
    ),
    "OpenSLR's crowdsourced sets": case(
        {"utt_spk_text.tsv": "000a\t7f\tএকটি কথা\n"},
        ["data/00/000a.flac"],
        [("data/00/000a", "data/00/000a.flac", 0, -1, -1, "একটি কথা", "7f", "")],
        text_column="3",
        speaker_column="2",
    ),
    "SpeechBrain": case(
        {
            "train.csv": "ID,duration,wav,spk_id,wrd\nu1,1.5,$data_root/a.flac,ann,GO ON\n",
            "valid.json": '{"u2": {"wav": {"file": "{data_root}/b.flac", "start": 8000, "stop": 24000}, "wrd": "NO"}}',
        },
        ["raw/a.flac", "raw/b.flac"],
        [
            ("u1", "raw/a.flac", 0, -1, -1, "GO ON", "ann", "train"),
            ("u2", "raw/b.flac", 0.5, 1.5, -1, "NO", "", "dev"),
        ],
        times_per_second=16000,
        lists="train.csv,valid.json",
    ),
    "ESPnet": case(
        {
            "data/tr_no_dev/wav.scp": "u1 ffmpeg -i downloads/a.mp3 -f wav -ar 16000 -ab 16 -ac 1 - |\n",
            "data/tr_no_dev/text": "u1 GO ON\n",
            "data/tr_no_dev/utt2spk": "u1 ann\n",
            "data/tr_no_dev/spk2utt": "ann u1\n",
            "data/tr_no_dev/.backup/text": "u1 OLD\n",
        },
        ["downloads/a.mp3"],
        [("u1", "downloads/a.mp3", 0, -1, -1, "GO ON", "ann", "train")],
    ),
    "WeNet": case(
        {"test/data.list": '{"key": "u1", "wav": "a.wav", "txt": "你好"}\n'},
        ["a.wav"],
        [("u1", "a.wav", 0, -1, -1, "你好", "", "test")],
    ),
}


@pytest.mark.parametrize("name", CORPORA)
def test_it_reads_as_it_lies(source, name):
    files, audio, expected, passed_over, settings = CORPORA[name]
    source.write(files, *audio)
    assert sorted(source.cells("id audio start end channel text speaker split", **settings)) == expected
    assert set(source.cells("reason", **settings)) == {""}
    assert source.passed_over(**settings) == passed_over
