import subprocess
import sys
from pathlib import Path

from backstay.tools.system.temporary import remove_abandoned_folders, temporary_folder

HOLD = """
from pathlib import Path
from backstay.tools.system.temporary import temporary_folder
with temporary_folder("shadow", Path.cwd()) as folder:
    (folder / "data").mkdir()
    (folder / "data/rows").touch()
    (folder / "link").symlink_to(Path.cwd() / "backstay-notes")
    print(folder, flush=True)
    input()
"""


def test_a_folder_is_swept_once_its_process_is_killed_and_nothing_else_is(tmp_path):
    (tmp_path / "backstay-notes").mkdir()
    (tmp_path / "backstay-notes/mine").touch()
    (tmp_path / "backstay-file").touch()
    others = set(tmp_path.rglob("*"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as holder:
        theirs = Path(holder.stdout.readline().strip())
        with temporary_folder("own", tmp_path) as own:
            remove_abandoned_folders(tmp_path)
            assert own.exists() and (theirs / "data/rows").exists()
        holder.kill()
    assert theirs.exists()
    with temporary_folder("next", tmp_path):
        assert not theirs.exists()
    assert set(tmp_path.rglob("*")) == others
