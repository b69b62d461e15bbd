"""A small tree of TIMIT's exact shape, spoken by the synthetic voices."""

import itertools

import numpy as np
import soundfile

from spkid_torch.corpora import synthetic

SENTENCES = {
    "SA1": "she had your dark suit in greasy wash water all year",
    "SA2": "don't ask me to carry an oily rag like that",
}
# Hong and Kwong's twenty.
WORDS = sorted({word for text in SENTENCES.values() for word in text.split()} - {"to"})


def write_timit(root, speakers=2, dialects=("DR1", "DR2"), seconds=2.0, case=str.upper):
    """Write `speakers` speakers for each section and dialect, and return the corpus's folder.

    Each has two SA, five SX and three SI sentences as SPHERE, with .TXT, .WRD and .PHN files.
    """
    corpus = root / case("TIMIT")
    (corpus / case("DOC")).mkdir(parents=True)
    (corpus / case("DOC/SPKRINFO.TXT")).write_text("; ID Sex DR Use\n")
    places = itertools.product(("TRAIN", "TEST"), dialects, range(speakers))
    for voice, (section, dialect, _) in enumerate(places):
        name = f"{'FM'[voice % 2]}A{chr(65 + voice // 26)}{chr(65 + voice % 26)}0"
        folder = corpus / case(f"{section}/{dialect}/{name}")
        folder.mkdir(parents=True)
        sx = [f"SX{voice + 3 + 90 * index}" for index in range(5)]
        si = [f"SI{voice + 453 + 630 * index}" for index in range(3)]
        for clip, sentence in enumerate([*SENTENCES, *sx, *si]):
            _write_sentence(folder, sentence, synthetic.waveform(voice, clip, seconds), case)
    return corpus


def _write_sentence(folder, sentence, samples, case):
    audio = folder / case(f"{sentence}.WAV")
    soundfile.write(audio, samples, synthetic.SAMPLE_RATE, "PCM_16", format="NIST")
    words = SENTENCES.get(sentence, "any other words").split()
    # Short words are short, as in TIMIT: about 40 ms a letter in a sentence of two seconds.
    letters = np.cumsum([0, *map(len, words)])
    edges = (len(samples) * (0.05 + 0.9 * letters / letters[-1])).astype(int)
    rows = zip(edges[:-1], edges[1:], words, strict=True)
    texts = {
        "WRD": "".join(f"{start} {end} {word}\n" for start, end, word in rows),
        "TXT": f"0 {len(samples)} {' '.join(words).capitalize()}.\n",
        "PHN": f"0 {len(samples)} h#\n",
    }
    for extension, text in texts.items():
        (folder / case(f"{sentence}.{extension}")).write_text(text)
