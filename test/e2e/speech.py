"""Clips of synthetic speech."""

import shutil
import subprocess
import wave

import pytest
import torch


def spoken(sentence, folder):
    """Its samples at 16 kHz, in [-1, 1)."""
    if not (shutil.which("espeak-ng") and shutil.which("sox")):
        pytest.skip("needs espeak-ng and sox, to make a clip")
    subprocess.run(["espeak-ng", "-s140", "-w", folder / "raw.wav", sentence], check=True)
    subprocess.run(["sox", "-D", "raw.wav", "-r16000", "clip.wav"], check=True, cwd=folder)
    with wave.open(str(folder / "clip.wav")) as clip:
        frames = bytearray(clip.readframes(clip.getnframes()))
    return torch.frombuffer(frames, dtype=torch.int16) / 2**15
