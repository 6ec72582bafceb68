"""The daemon's recordings. docs/recording.md has the format."""

from .reader import Recording, is_recording

__all__ = ["Recording", "is_recording"]
