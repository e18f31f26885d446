"""Transcripts of long recordings that have times: subtitles, recognisers' output, and the files of Praat and ELAN."""
