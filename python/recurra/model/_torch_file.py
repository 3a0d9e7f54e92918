"""Files from torch.save."""

import pickle
import re
import zipfile
from pathlib import Path


def read(path: Path) -> object:
    try:
        import torch
    except ImportError:
        raise ValueError(
            "it is a file from torch.save, and reading one needs PyTorch: pip install torch. "
            "Model.save then writes a file that needs none"
        ) from None
    try:
        if _is_torchscript(path):
            raise ValueError("it is TorchScript; use Model.from_torch(torch.jit.load(path).state_dict())")
        # Given a name, PyTorch would go by its suffix.
        with path.open("rb") as file:
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, zipfile.BadZipFile) as error:
        if "weights_only" in str(error):
            named = re.search(r"GLOBAL (\S+)", str(error))
            cause = f"it holds a {named[1]}" if named else str(error).partition(". ")[0]
            raise ValueError(
                f"PyTorch's safe loader refuses it ({cause}). If you trust the file, read it with "
                "torch.load(path, weights_only=False), and pass the weights to Model.from_torch"
            ) from None
        raise ValueError(f"it is truncated or damaged ({error})") from None
    return loaded


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
