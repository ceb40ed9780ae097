"""A model from the Hugging Face hub or a folder, served by a private Ollama on loopback."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from filelock import FileLock

from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.finding import stable_id
from backstay.tools.system.programs import Say, cache_folder, free_port, install_from_conda, running
from backstay.tools.system.temporary import temporary_folder

SERVED_NAME = "backstay"

_OLLAMA = "ollama >=0.24 cpu*"
_OTHER_MODEL = (
    "Set name under [model] to another language model, or to local:FOLDER for one on disk."
)
_CHATML = '''TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop "<|im_end|>"
'''


@contextmanager
def local_server(model: str, say: Say) -> Iterator[str]:
    """The server's URL. The first use of a model downloads and converts it."""
    folder = Path(model).expanduser()
    is_folder = folder.is_dir()
    program = shutil.which("ollama") or install_from_conda(_OLLAMA, "ollama", say) / "ollama"
    identity = stable_id(_contents(folder) if is_folder else model)
    home = cache_folder() / "models" / f"{folder.resolve().name}-{identity}"
    home.mkdir(parents=True, exist_ok=True)
    host = f"127.0.0.1:{free_port()}"
    environment = {
        "PATH": os.environ.get("PATH", ""),
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "store"),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",
        "OLLAMA_KEEP_ALIVE": "-1",
    }
    with (
        temporary_folder("ollama") as scratch,
        running(
            [program, "serve"],
            log=Path(scratch, "log"),
            is_ready=lambda: _answers(host),
            env=environment,
        ),
    ):
        with FileLock(home / "lock"):
            if not (home / "imported").exists():
                weights = (
                    folder.resolve() if is_folder else _download(model, home / "download", say)
                )
                say(
                    f"Converting {model} to 8 bits for Ollama. This happens only once, and may "
                    "take five minutes"
                )
                _import(program, weights, Path(scratch), environment)
                _keep_only_converted(home)
                (home / "imported").touch()
        yield f"http://{host}"


def _contents(folder: Path) -> list[tuple[str, int]]:
    weights = sorted(folder.resolve().glob("*.safetensors"))
    if not weights:
        raise InputError(f"{folder} holds no *.safetensors file. {_OTHER_MODEL}")
    return [(str(file), file.stat().st_mtime_ns) for file in weights]


def _download(model: str, target: Path, say: Say) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import snapshot_download

    say(f"Downloading {model} from the Hugging Face hub")
    try:
        # Into a folder of real files: Ollama does not follow the links in the hub's cache.
        snapshot_download(
            model,
            local_dir=target,
            allow_patterns=["*.safetensors", "*.json", "merges.txt", "tokenizer.model"],
            ignore_patterns=["*/*"],
        )
    except Exception as error:  # The hub's client also lets its HTTP library's errors through.
        if (status := _status_behind(error)) in (403, 404):
            raise UnavailableError(
                f"The hub does not serve {model}: it answered {status}. {_OTHER_MODEL}"
            ) from error
        cause = str(error).strip().splitlines()[0]
        raise UnavailableError(f"Could not download {model}: {cause} {_OTHER_MODEL}") from error
    return target


def _status_behind(error: BaseException | None) -> int | None:
    """The hub's client wraps most answers in an error that blames the network."""
    if error is None:
        return None
    status: int | None = getattr(getattr(error, "response", None), "status_code", None)
    return status or _status_behind(error.__cause__)


def _import(program: str | Path, weights: Path, scratch: Path, environment: dict[str, str]) -> None:
    tokenizer = weights / "tokenizer_config.json"
    is_chatml = tokenizer.exists() and b"<|im_start|>" in tokenizer.read_bytes()
    # For other chat formats, Ollama picks a template by itself.
    (scratch / "Modelfile").write_text(f'FROM "{weights}"\n' + (_CHATML if is_chatml else ""))
    command = [program, "create", SERVED_NAME, "--quantize", "q8_0"]
    done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").rpartition("Error:")[2].strip()[-300:]
        raise UnavailableError(f"Ollama could not import {weights}: {said}. {_OTHER_MODEL}")


def _keep_only_converted(home: Path) -> None:
    """The download and Ollama's copies of it take five times the space of the result."""
    shutil.rmtree(home / "download", ignore_errors=True)
    (manifest,) = (path for path in (home / "store/manifests").rglob("latest") if path.is_file())
    listed = json.loads(manifest.read_bytes())
    needed = {layer["digest"].replace(":", "-") for layer in [listed["config"], *listed["layers"]]}
    for blob in (home / "store/blobs").iterdir():
        if blob.is_file() and blob.name not in needed:
            blob.unlink()


def _answers(host: str) -> bool:
    try:
        with requests.Session() as session:
            session.trust_env = False  # Never through a proxy.
            return session.get(f"http://{host}/api/version", timeout=2).ok
    except requests.RequestException:
        return False
