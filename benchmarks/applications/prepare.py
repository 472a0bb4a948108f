"""Downloads or makes a set of models or inputs: python prepare.py NAME FOLDER"""

import shutil
import sys
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]
PHOTOS = "coffee.jpg", "astronaut.png", "chelsea.png"
# From the Gettysburg Address.
SENTENCES = """\
Four score and seven years ago our fathers brought forth on this continent a new nation.
We are met on a great battlefield of that war.
It is altogether fitting and proper that we should do this.
The world will little note, nor long remember what we say here.
"""


def download(repository: str, *names: str) -> Callable[[Path], object]:
    return lambda folder: [
        shutil.copyfile(hf_hub_download(repository, name), folder / Path(name).name)
        for name in names
    ]


def export(repository: str, task: str) -> Callable[[Path], object]:
    def write(folder: Path) -> None:
        from optimum.exporters.onnx import main_export

        main_export(repository, folder, task=f"{task}-with-past", do_validation=False)
        for unmerged in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
            (folder / unmerged).unlink()

    return write


def samples(folder: Path) -> None:
    """Text, source code, photographs and a scanned page."""
    (folder / "sentences.txt").write_text(SENTENCES)
    for name in ("LICENSE", "Makefile", "README.md", "CMakeLists.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    for name in ("acl_classify.c", "coffee.jpg", "nv12.cfg", "resnet50.py"):
        shutil.copy(ROOT / "examples" / name, folder)
    for name in (
        "astronaut.png",
        "chelsea.png",
        "lbpcascade_frontalface_opencv.xml",
        "lfw_subset.npy",
        "multipage.tif",
        "no_time_for_that_tiny.gif",
        "page.png",
    ):
        (folder / name).write_bytes((files("skimage.data") / name).read_bytes())


def speech(folder: Path) -> None:
    """Piper reads the sentences, with a second's pause around each, over a faint hiss."""
    from piper import PiperVoice, SynthesisConfig
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    voice = PiperVoice.load(folder.parent / "voice" / "en_US-ljspeech-medium.onnx")
    rate = voice.config.sample_rate
    parts = [np.zeros(rate)]
    for chunk in voice.synthesize(SENTENCES, SynthesisConfig(noise_scale=0, noise_w_scale=0)):
        parts += [0.8 * chunk.audio_float_array, np.zeros(rate)]
    audio = np.concatenate(parts)
    audio += np.random.default_rng(0).normal(0, 1e-3, audio.size)
    for new_rate in (8000, 16000):
        resampled = resample_poly(audio, new_rate, rate).astype(np.float32)
        wavfile.write(folder / f"{new_rate}.wav", new_rate, resampled)


def yolo(folder: Path) -> None:
    """YOLO11n with seeded weights: the trained ones are not in the package."""
    import torch
    from PIL import Image
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox

    torch.manual_seed(0)
    detector = YOLO("yolo11n.yaml")
    # As initialised, the activations shrink to nothing, and every box has the same low score.
    photos = [folder.parent / "samples" / name for name in PHOTOS]
    pixels = np.stack([LetterBox()(image=np.array(Image.open(path))) for path in photos])
    batch = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    torch.optim.swa_utils.update_bn([batch], detector.model)
    for classifier in detector.model.model[-1].cv3:
        torch.nn.init.constant_(classifier[-1].bias, -4)
    detector.model.pt_path = str(folder / "yolo11n.pt")  # the export is written beside this
    detector.export(format="onnx")


VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TOKENIZER = "config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"
WRITERS = {
    "samples": samples,
    "speech": speech,
    "yolo": yolo,
    "voice": download("rhasspy/piper-voices", VOICE, f"{VOICE}.json"),
    "minilm": download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", *TOKENIZER),
    "kokoro": download(
        "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx", "tokenizer.json"
    ),
    "t5": export("google-t5/t5-small", "text2text-generation"),
    "whisper": export("openai/whisper-tiny", "automatic-speech-recognition"),
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](Path(sys.argv[2]))
