"""Passes the dependencies in settings.ini to setuptools. All other metadata is in pyproject.toml."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

settings = ConfigParser()
settings.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
groups = {name: lines.split() for name, lines in settings["requirements"].items()}

setup(
    install_requires=groups["run"],
    extras_require={
        "onnx": groups["onnx"],
        "heic": groups["heic"],
        "lab": groups["lab"],
        "browser": groups["lab"] + groups["browser"],
        "dev": groups["onnx"] + groups["heic"] + groups["dev"],
    },
)
