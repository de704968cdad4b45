"""An ext4 image on a loop device. A copy of the mounted image is the disk after a power cut."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

IMAGE_BYTES = 16 << 20
COMMIT_SECONDS = 1  # The interval of ext4's journal. Unsynced data follows after 30 seconds.


@dataclass(frozen=True)
class CrashPoint:
    label: object
    image: Path


def run_command(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True)


class LoopDisk:
    def __init__(self, root):
        self.root, self.label = root, None
        self._image = root.with_name("disk.img")
        self._crash_points, self._lock = [], threading.RLock()
        self._is_mounted = False
        root.mkdir()
        with self._image.open("wb") as stream:
            stream.truncate(IMAGE_BYTES)
        try:
            run_command(shutil.which("mkfs.ext4") or "/sbin/mkfs.ext4", "-qF", self._image)
            self._mount(self._image)
        except (OSError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "stderr", None) or error
            pytest.skip(f"needs an ext4 image on a loop device: {reason}")

    @contextmanager
    def record_crash_points(self):
        """Yield a list that receives a crash point after each rename."""
        run_command("sync", "--file-system", self.root)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(os, name, self._wrap_mutation(getattr(os, name)))
            yield self._crash_points
        time.sleep(2 * COMMIT_SECONDS)
        self._copy_image()

    def add_crash_point(self):
        """Copy the image before and after a journal commit, which writes no unsynced data."""
        with self._lock:
            self._copy_image()
            self._commit_journal()
            self._copy_image()

    def restore(self, crash_point):
        self.close()
        self._mount(crash_point.image)

    def close(self):
        """Unmount the image, which also detaches its loop device."""
        if self._is_mounted:
            run_command("umount", "--lazy", self.root)
            self._is_mounted = False

    def _mount(self, image):
        run_command("mount", "-o", f"loop,commit={COMMIT_SECONDS}", image, self.root)
        self._is_mounted = True

    def _wrap_mutation(self, function):
        def call_recorded(*arguments, **options):
            with self._lock:
                function(*arguments, **options)
                self._commit_journal()
                self._copy_image()

        return call_recorded

    def _commit_journal(self):
        with (self.root / "unrelated").open("ab", buffering=0) as stream:
            stream.write(b"x")
            os.fsync(stream.fileno())

    def _copy_image(self):
        copy = self._image.with_name(f"copy-{len(self._crash_points)}.img")
        modified = None
        while modified != (modified := self._image.stat().st_mtime_ns):  # Repeat a torn copy.
            run_command("cp", "--sparse=always", self._image, copy)
        self._crash_points.append(CrashPoint(self.label, copy))
